"""How a DICOM object is laid out in a file (PS3.5 and PS3.10), read within limits."""

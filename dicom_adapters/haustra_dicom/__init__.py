"""Translation between DICOM data sets and the core's records."""

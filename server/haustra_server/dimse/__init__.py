"""The DICOM listener: C-ECHO, C-STORE and C-FIND."""

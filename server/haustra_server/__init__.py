"""DICOM services, the HTTP API, the viewer and the command line."""

"""The archive, its features and its search. Nothing here knows DICOM, HTTP or torch."""

"""What goes into a result for the PACS. `haustra_dicom.derived` makes the objects."""

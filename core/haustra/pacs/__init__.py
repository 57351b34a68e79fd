"""What the archive knows of other DICOM nodes, and owes to them."""

"""DICOM over the network. `listener` takes calls, and `outbound` makes them."""

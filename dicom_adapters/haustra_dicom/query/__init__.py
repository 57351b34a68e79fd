"""Query and retrieve (PS3.4 annex C), for DIMSE and DICOMweb alike."""

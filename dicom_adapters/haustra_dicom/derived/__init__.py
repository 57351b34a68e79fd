"""Objects that Haustra makes: from imported files, for a PACS, and for an export."""

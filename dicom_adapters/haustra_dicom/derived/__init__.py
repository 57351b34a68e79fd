"""Objects that Haustra makes for a PACS. Only `marks` is light to import."""

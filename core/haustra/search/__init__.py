"""Finding similar frames."""

"""Whole objects on their way into and out of the archive."""

"""Cleaning the pixels of frames for an export. See docs/de-identification.md."""

from haustra_workers.cleaning.cleaner import Cleaner, Source

__all__ = ["Cleaner", "Source"]

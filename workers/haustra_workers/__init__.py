"""Indexing workers, their networks, and training."""

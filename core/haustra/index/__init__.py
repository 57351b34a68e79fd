"""The search index: memory-mapped arrays derived from the database."""

"""The work that is owed to frames, kept as rows, and the workers that do it."""

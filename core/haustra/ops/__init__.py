"""Whether the archive is sound and keeps up, for those who run it."""

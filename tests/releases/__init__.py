"""A small archive of each release, which every later release must open whole."""

"""Working research exports, in a worker's process or the command line's.

See docs/reference/export-format.md.
"""

"""The server's processes: starting them, their housekeeping, and checking on them."""

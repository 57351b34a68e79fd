"""How the cleaner's shipped weights are made. Nothing here runs in a server."""

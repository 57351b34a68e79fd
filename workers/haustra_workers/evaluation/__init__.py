"""The papers' experiments, run with the server's own feature code."""

"""Measurements of speed and accuracy. `make bench` runs the timed ones."""

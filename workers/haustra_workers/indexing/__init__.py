"""From a leased job to a frame's features."""

"""A seeded colon renderer, for the demo, training and evaluation."""

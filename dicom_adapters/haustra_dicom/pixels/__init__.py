"""Decoding an object's frames."""

"""Whole screens of imaginary towers, on which the field of view's network is trained and tested.

They imitate no maker. Each draws its own border, field, panels, bars, thumbnails and writing.
"""

from haustra.synthetic.screens.layout import Screen, random_screen

__all__ = ["Screen", "random_screen"]

"""Small black writing, which the detector often misses and which needs no network to be seen.

Nothing in mucosa is a row of hairlines that are dark in red: blood and vessels are red, and a fold
is one long stroke. Lengths are in a sample's pixels.
"""

import cv2
import numpy as np

from haustra.arrays import Bools
from haustra_workers.cleaning.sample import Sample, grey

_FAINTEST, _FULL = 0.07, 0.27
"""Shares of the tissue's red that a stroke takes away. A few deep ones must not make a row."""
_DARK_NOISE = 8
_ROW = 25, 7
_PITCH = 9
_CROWDED = 0.015
"""The share of a row that strokes fill, beyond their share of the rows above and below."""


def black_rows(sample: Sample) -> Bools:
    """The middles of rows of thin, dark, upright strokes."""
    red, ground = cv2.extractChannel(sample.rgb, 0), cv2.extractChannel(sample.ground, 0)
    bridged = cv2.morphologyEx(red, cv2.MORPH_CLOSE, np.ones((1, 3), np.uint8))
    depth = cv2.subtract(cv2.min(bridged, ground), red)
    # A tower's sharpening draws a dark ring around each highlight.
    rise = cv2.subtract(grey(sample.rgb), grey(sample.ground))
    depth *= (depth > cv2.dilate(rise, np.ones((7, 7), np.uint8))) & sample.tissue
    share = depth / (ground + np.float32(_DARK_NOISE))
    rows = cv2.blur(np.clip(share, _FAINTEST, _FULL), _ROW)
    beside = cv2.copyMakeBorder(rows, _PITCH, _PITCH, 0, 0, cv2.BORDER_CONSTANT, value=_FAINTEST)
    beside = cv2.addWeighted(beside[: -2 * _PITCH], 0.5, beside[2 * _PITCH :], 0.5, 0)
    return np.asarray(rows - beside > _CROWDED * (_FULL - _FAINTEST))

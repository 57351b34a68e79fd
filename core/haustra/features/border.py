"""Tell a frame's border from what is lit."""

from functools import reduce

import cv2
import numpy as np

from haustra.arrays import I32, U8
from haustra.features.masks import largest_channel

NOISE = 5
"""Grey levels by which compression and video noise move a flat border."""
_BLACK = 32
"""The brightest that a capture card makes of black."""


def border_contrast(rgb: U8) -> U8 | None:
    """How far each pixel of an (H, W, 3) frame is from the border's colour; None with no border."""
    contrasts = [_contrast(rgb, colour) for colour in _border_colours(rgb)]
    return reduce(np.minimum, contrasts) if contrasts else None


def _contrast(rgb: U8, colour: I32) -> U8:
    row = np.tile(colour.astype(np.uint8), (1, rgb.shape[1], 1))
    flat = row.repeat(len(rgb), axis=0)
    brighter = largest_channel(cv2.subtract(rgb, flat))
    # Analogue video sags below its black level after a bright line, so darker counts for less.
    return np.maximum(brighter, largest_channel(cv2.subtract(flat, rgb)) // 3)


def _border_colours(rgb: U8) -> list[I32]:
    """The colours that corners share: the border's, and perhaps a side panel's."""
    corners = _flat_corners(rgb)
    alike = np.abs(corners[:, None] - corners).max(axis=2) <= NOISE
    groups = [corners[members] for members in np.unique(alike, axis=0) if members.sum() >= 2]
    if not any(_is_border(group, rgb) for group in groups):
        return []
    return [np.median(group, axis=0).astype(np.int32) for group in groups]


def _is_border(corners: I32, rgb: U8) -> bool:
    """A shadow or a plain wall in a photograph shows one of these signs, and a border more."""
    black = corners.max() <= _BLACK
    rim = np.concatenate([rgb[2], rgb[-3], rgb[:, 2], rgb[:, -3]])
    long = len(corners) > 2 or (np.abs(rim - corners[0]) <= 1).all(axis=1).mean() > 0.25
    even = np.ptp(corners, axis=0).max() <= 2
    return bool(sum((black, long, even)) >= 2)


def _flat_corners(rgb: U8) -> I32:
    """(n, 3) colours of those corners that are flat, and neither reddish nor bright."""
    side = max(3, min(rgb.shape[:2]) // 40)
    # Capture cards leave lines of another colour along the very edge.
    ends = slice(2, 2 + side), slice(-2 - side, -2)
    patches = np.array([rgb[rows, columns].reshape(-1, 3) for rows in ends for columns in ends])
    ranked = np.sort(patches, axis=1).astype(np.int32)
    low, colours, high = (ranked[:, int(share * side * side)] for share in (0.2, 0.5, 0.8))
    flat = (high - low).max(axis=1) <= NOISE
    cool = colours[:, :2].max(axis=1) - colours[:, 2] <= 2 * NOISE
    corners: I32 = colours[flat & cool & (colours.max(axis=1) <= 160)]
    return corners

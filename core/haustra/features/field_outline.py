"""From the network's marks to the outline of the field: convex, and less its overlays.

All masks here have one size, and stretch over the whole frame.
"""

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.field_network import COLUMNS, ROWS, network_input, tissue_and_overlay
from haustra.features.masks import dilate, erode, outlines
from haustra.features.overlays import find_overlays

_GRID = 2 * COLUMNS, 2 * ROWS
"""The network's maps are enlarged, since their values place an edge within a pixel."""
_THINNEST_TISSUE = 13
"""In cells of the grid. What is thinner is a mark beside the field, and must not stretch it."""
_STRIP = 25
"""In cells too: twice the width of the strip beside a piece, by which it is judged."""
_NOISE = 2
"""Grey levels by which compression and video noise move a flat colour."""
_SMALLEST_FIELD = 0.05
"""Of the frame's area, as the next is. A smaller lit patch is a glint in a dark frame."""
_SMALLEST_BORDER = 0.02
_ONE_COLOUR, _FLAT = 0.3, 0.45
"""Shares of a border, of which it reaches at least one. A photograph's ground reaches neither."""


def find_tissue(rgb: U8) -> Bools | None:
    """The tissue of an (H, W, 3) frame, or None if it has no field or no border."""
    small = network_input(rgb)
    tissue, overlay = (np.asarray(cv2.resize(map_, _GRID)) for map_ in tissue_and_overlay(small))
    grey = np.asarray(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), np.uint8)
    hull = _convex_body(tissue > 0)
    like_border = _like_border(grey, ~hull[::2, ::2])
    hull = _without_border(hull, like_border.repeat(2, axis=0).repeat(2, axis=1))
    field = hull & ~find_overlays(small, hull, overlay)
    outside = ~field[::2, ::2]
    if outside.mean() < _SMALLEST_BORDER:
        return None
    if like_border[outside].mean() < _ONE_COLOUR and _flat(grey)[outside].mean() < _FLAT:
        return None
    # The outermost pixels mix tissue with border.
    field = erode(field, 3)
    return field if field.mean() >= _SMALLEST_FIELD else None


def _convex_body(tissue: Bools) -> Bools:
    """Every endoscope's image is convex, so a lumen as dark as the border stays inside."""
    hull = np.zeros(tissue.shape, np.uint8)
    if parts := outlines(dilate(erode(tissue, _THINNEST_TISSUE), _THINNEST_TISSUE)):
        cv2.fillConvexPoly(hull, cv2.convexHull(max(parts, key=cv2.contourArea)), 1)
    return hull.view(np.bool_)


def _without_border(hull: Bools, like_border: Bools) -> Bools:
    """Where dim tissue meets the border, the network may carry the field on over the border.

    Such a piece has tissue all along its inner side. A piece of a black lumen has more lumen there.
    """
    lit = _convex_body(hull & ~like_border)
    doubtful = hull & ~lit
    count, numbered = cv2.connectedComponents(doubtful.view(np.uint8))
    pieces = np.asarray(numbered, np.uint16)
    # Each piece's number is spread over the strip of `lit` beside it.
    beside = cv2.dilate(pieces, np.ones((_STRIP, _STRIP), np.uint8)) * lit
    strip = np.bincount(beside.ravel(), minlength=count)
    dark = np.bincount(beside[like_border], minlength=count)
    return lit | doubtful & (dark > strip / 2)[pieces]


def _like_border(grey: U8, outside: Bools) -> Bools:
    """The pixels with the grey level that is commonest outside the field, or else black."""
    level = np.bincount(grey[outside]).argmax() if outside.mean() >= _SMALLEST_BORDER else 0
    return np.asarray(np.abs(grey.astype(np.int16) - level) <= _NOISE)


def _flat(grey: U8) -> Bools:
    spread = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.asarray(spread <= _NOISE)

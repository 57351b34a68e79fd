"""From the network's marks to the insets and bars that lie over the field.

Towers draw level and upright edges. Where the network is unsure, as it is of rough tissue and of a
picture in the picture, those edges decide.
"""

import cv2
import numpy as np

from haustra.arrays import F32, U8, Bools
from haustra.features.masks import dilate, erode, outlines, part_boxes

_POSSIBLE, _SURE = -5.0, 3.0
"""Logits. The second is the least median of a mark that needs no edges."""
_SMALLEST, _LARGE = 0.004, 0.03
"""Of the frame's area. A large mark counts in any shape, since two overlays may meet."""
_RECTANGULAR = 0.85
_REACH = 8
"""How far from a mark's side its edge is sought, in pixels of the network's input."""
_SHORTEST_SIDE = 24
"""Of a mark that its edges may decide, in the same pixels."""
_AROUND_SURE = 65
"""The side of the square, in cells of the logits, within which a sure mark explains any other."""
_LEAST_EDGE = 0.55
"""The share of a side along which the colour must jump."""


def find_overlays(small: U8, field: Bools, logits: F32) -> Bools:
    """`small` is the network's input. The other two, and the result, have twice its sides."""
    sure = _sure_marks(field, logits)
    possible = (logits > _POSSIBLE) & ~dilate(sure, _AROUND_SURE)
    edged = _edged_rectangles(small, field[::2, ::2].copy(), possible[::2, ::2])
    return sure | edged.repeat(2, axis=0).repeat(2, axis=1)


def _sure_marks(field: Bools, logits: F32) -> Bools:
    marked, drawn = (logits > 0) & field, np.zeros(field.shape, np.uint8)
    for part in outlines(marked):
        x, y, width, height = cv2.boundingRect(part)
        box = slice(y, y + height), slice(x, x + width)
        area = np.count_nonzero(marked[box])
        if area < _SMALLEST * field.size or np.median(logits[box][marked[box]]) < _SURE:
            continue
        if area > _RECTANGULAR * np.count_nonzero(field[box]):
            drawn[box] = 1
        elif area > _LARGE * field.size:
            cv2.drawContours(drawn, [part], -1, 1, cv2.FILLED)
    return drawn.view(np.bool_)


def _edged_rectangles(small: U8, field: Bools, possible: Bools) -> Bools:
    rectangles, inner = np.zeros_like(field), erode(field, 7)
    for x, y, width, height in part_boxes(possible & inner).tolist():
        if min(width, height) < _SHORTEST_SIDE:
            continue
        across, down = slice(x, x + width), slice(y, y + height)
        rows = _span(small[:, across], inner[:, across], down)
        columns = _span(small[down].swapaxes(0, 1), inner[down].T, across)
        if rows and columns:
            rectangles[rows, columns] = True
    return rectangles


def _span(strip: U8, inner: Bools, marked: slice) -> slice | None:
    """The rows between a mark's upper and lower edge. Either may be the field's end, not both."""
    padded = np.pad(strip, [(3, 3), (0, 0), (0, 0)], "edge").astype(np.int16)
    change = np.abs(padded[2:] - padded[:-2]).max(axis=2)
    # A fold's shading goes on changing on both sides of its edge.
    jumps = (change[2:-2] > 6) & (change[2:-2] > 2.5 * np.minimum(change[:-4], change[4:]))
    shares = (jumps & inner).sum(axis=1) / np.maximum(inner.sum(axis=1), strip.shape[1] / 2)
    ends = []
    for side, beyond, end in (marked.start, -2, 0), (marked.stop - 1, 2, len(strip)):
        first = max(side - _REACH, 0)
        edge = first + int(shares[first : side + _REACH + 1].argmax())
        if shares[edge] >= _LEAST_EDGE:
            ends.append(max(edge + beyond, 0))
        elif not 0 <= side + beyond < len(strip) or inner[side + beyond].mean() < 0.5:
            ends.append(end)
        else:
            return None
    return slice(*ends) if ends != [0, len(strip)] else None

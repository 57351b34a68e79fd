"""Find the endoscope's image in a tower's frame.

A network marks what is tissue, from the screen as a whole. The field is the convex outline of the
largest piece of tissue, less the insets and bars that the network finds, and less white text.
"""

import cv2
import numpy as np

from haustra.arrays import F32, U8, Bools
from haustra.features.field_network import COLUMNS, ROWS, network_input, tissue_and_overlay
from haustra.features.masks import bounding_box, dilate, erode, outlines, resize_mask
from haustra.features.text import find_text
from haustra.features.view import FieldOfView

_GRID = 2 * COLUMNS, 2 * ROWS
"""The network's maps are enlarged, since their values place an edge within a pixel."""
_TEXT_SIDE = 540
"""The shorter side, in pixels, of the sample in which text is sought."""
_SMALLEST_SIDE = 48
_THINNEST_TISSUE = 13
"""In cells of the grid. What is thinner is a mark beside the field, and must not stretch it."""
_SMALLEST_FIELD = 0.05
"""Of the frame's area. A smaller lit patch is a glint in a dark frame."""
_SMALLEST_BORDER = 0.01
_SMALLEST_OVERLAY, _SURE_OVERLAY = 0.004, 0.03
"""Of the frame's area. From the second size on it counts in any shape, as two insets may meet."""
_RECTANGULAR = 0.85
_FLAT, _LEAST_FLAT = 2, 0.25
"""The grey levels between a flat pixel's neighbours, and the share of a border that is flat."""


def find_field_of_view(rgb: U8) -> FieldOfView:
    """The tissue in an (H, W, 3) frame, or the whole frame if it has no border."""
    height, width = rgb.shape[:2]
    tissue = _find_tissue(rgb) if min(height, width) >= _SMALLEST_SIDE else None
    if tissue is None:
        return FieldOfView.whole(height, width)
    rows, columns = bounding_box(tissue)
    top, bottom = (round(y * height / tissue.shape[0]) for y in (rows.start, rows.stop))
    left, right = (round(x * width / tissue.shape[1]) for x in (columns.start, columns.stop))
    text = find_text(_sample(rgb[top:bottom, left:right], _TEXT_SIDE))
    mask = resize_mask(tissue[rows, columns], *text.shape)
    # Marks all over the field are a pattern in the picture, and no text.
    if text.mean() < mask.mean() / 2:
        mask &= ~text
    return FieldOfView(left, top, resize_mask(mask, bottom - top, right - left))


def _find_tissue(rgb: U8) -> Bools | None:
    """A mask that stretches over the frame, or None if there is no field or no border."""
    small = network_input(rgb)
    tissue, overlay = map(_marked, tissue_and_overlay(small))
    parts = outlines(dilate(erode(tissue, _THINNEST_TISSUE), _THINNEST_TISSUE))
    if not parts:
        return None
    # Every endoscope's image is convex, so a lumen as dark as the border stays inside.
    hull = np.zeros(tissue.shape, np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(max(parts, key=cv2.contourArea)), 1)
    field = _without_overlays(hull.view(np.bool_), overlay)
    if not _is_border(~field[::2, ::2], small):
        return None
    # The outermost pixels mix tissue with border.
    field = erode(field, 5)
    return field if field.mean() >= _SMALLEST_FIELD else None


def _marked(logits: F32) -> Bools:
    return np.asarray(cv2.resize(logits, _GRID) > 0)


def _without_overlays(field: Bools, overlay: Bools) -> Bools:
    """Towers draw level and upright edges. A ragged mark is rough tissue, taken for an inset."""
    overlay, drawn = overlay & field, np.zeros(field.shape, np.uint8)
    for part in outlines(overlay):
        x, y, width, height = cv2.boundingRect(part)
        box = slice(y, y + height), slice(x, x + width)
        area = np.count_nonzero(overlay[box])
        if area < _SMALLEST_OVERLAY * field.size:
            continue
        if area > _RECTANGULAR * np.count_nonzero(field[box]):
            drawn[box] = 1
        elif area > _SURE_OVERLAY * field.size:
            cv2.drawContours(drawn, [part], -1, 1, cv2.FILLED)
    return field & ~drawn.view(np.bool_)


def _is_border(outside: Bools, rgb: U8) -> bool:
    """Much of what a tower draws is flat. The ground of a photograph has shading and grain."""
    if outside.mean() < _SMALLEST_BORDER:
        return False
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    spread = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return bool(np.mean(spread[outside] <= _FLAT) > _LEAST_FLAT)


def _sample(rgb: U8, side: int) -> U8:
    # Averaging would close the gaps between letters, by which text is told from tissue.
    scale = side / min(rgb.shape[:2])
    if scale > 0.9:
        return np.ascontiguousarray(rgb)
    size = round(rgb.shape[1] * scale), round(rgb.shape[0] * scale)
    return np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)

"""Find the endoscope's image in a tower's frame.

The border's colour is read from the corners. What differs from it, less thin marks such as text,
is lit. The field is the convex outline of the largest lit body, less the overlays on it.
"""

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.masks import bounding_box, dilate, erode, largest_channel
from haustra.features.outline import complete_outline, convex_hull, main_body
from haustra.features.overlays import find_insets
from haustra.features.view import FieldOfView

_WORKING_SIDE = 240
"""The shorter side, in pixels, of the sample in which the field is sought."""
_SMALLEST_SIDE = 48
_SMALLEST_FIELD = 0.05
"""Of the frame's area. A smaller lit patch is a glint in a dark frame."""
_NOISE = 5
"""Grey levels by which compression and video noise move a flat border."""


def find_field_of_view(rgb: U8) -> FieldOfView:
    """The tissue in an (H, W, 3) frame, or the whole frame if it has no border."""
    height, width = rgb.shape[:2]
    if min(height, width) < _SMALLEST_SIDE:
        return FieldOfView.whole(height, width)
    tissue = _find_tissue(_sample(rgb))
    if tissue is None or tissue.mean() < _SMALLEST_FIELD:
        return FieldOfView.whole(height, width)
    return _enlarge(tissue, height, width)


def _sample(rgb: U8) -> U8:
    # Averaging would close the gaps between letters, by which text is told from tissue.
    scale = min(1.0, _WORKING_SIDE / min(rgb.shape[:2]))
    size = round(rgb.shape[1] * scale), round(rgb.shape[0] * scale)
    return np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def _find_tissue(rgb: U8) -> Bools | None:
    border = _border_colour(rgb)
    if border is None:
        return None
    contrast = largest_channel(cv2.absdiff(rgb, (*border, 0.0)))
    body = main_body(contrast > _NOISE)
    if not body.any():
        return None
    insets = find_insets(rgb, body)
    body = main_body(body & ~insets) if insets.any() else body
    if not body.any():
        return None
    field = complete_outline(convex_hull(body), contrast, insets)
    # The outermost pixels mix tissue with border, and compression rings around them.
    return erode(field & ~dilate(insets, 3), 5)


def _border_colour(rgb: U8) -> tuple[float, float, float] | None:
    """The flat, dark or grey colour that at least two corners share."""
    side = max(3, min(rgb.shape[:2]) // 40)
    # Capture cards leave lines of another colour along the very edge.
    ends = slice(2, 2 + side), slice(-2 - side, -2)
    patches = np.array([rgb[rows, columns].reshape(-1, 3) for rows in ends for columns in ends])
    ranked = np.sort(patches, axis=1).astype(np.int16)
    low, colours, high = (ranked[:, int(share * side * side)] for share in (0.2, 0.5, 0.8))
    flat = (high - low).max(axis=1) <= _NOISE
    colours = colours[flat & (np.ptp(colours, axis=1) <= 12) & (colours.max(axis=1) <= 160)]
    if len(colours) < 2:
        return None
    alike = np.abs(colours[:, None] - colours).max(axis=2) <= _NOISE
    shared = colours[alike[alike.sum(axis=1).argmax()]]
    # A plain wall in a photograph is flat and grey too, but seldom all the way round.
    if len(shared) < (2 if shared.max() <= 24 else 3):
        return None
    red, green, blue = np.median(shared, axis=0)
    return red, green, blue


def _enlarge(tissue: Bools, height: int, width: int) -> FieldOfView:
    rows, columns = bounding_box(tissue)
    top, bottom = (round(y * height / tissue.shape[0]) for y in (rows.start, rows.stop))
    left, right = (round(x * width / tissue.shape[1]) for x in (columns.start, columns.stop))
    mask = cv2.resize(
        tissue[rows, columns].view(np.uint8) * np.uint8(255), (right - left, bottom - top)
    )
    return FieldOfView(left, top, np.asarray(mask > 127))

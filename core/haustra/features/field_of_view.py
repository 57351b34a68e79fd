"""Find the endoscope's image in a tower's frame.

The border's colour is read from the corners. What differs from it, less thin marks such as a
panel's text, is lit. The field is the convex outline of the largest lit body, less its overlays.
"""

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.border import NOISE, border_contrast
from haustra.features.insets import find_blackouts, find_insets
from haustra.features.masks import bounding_box, dilate, erode, resize_mask
from haustra.features.outline import complete_outline, convex_hull, main_body, without_halo
from haustra.features.text import find_text
from haustra.features.view import FieldOfView

_OUTLINE_SIDE = 240
_TEXT_SIDE = 540
"""The shorter sides, in pixels, of the samples in which the outline and the text are sought."""
_SMALLEST_SIDE = 48
_SMALLEST_FIELD = 0.05
"""Of the frame's area. A smaller lit patch is a glint in a dark frame."""


def find_field_of_view(rgb: U8) -> FieldOfView:
    """The tissue in an (H, W, 3) frame, or the whole frame if it has no border."""
    height, width = rgb.shape[:2]
    tissue = _find_tissue(_sample(rgb, _OUTLINE_SIDE))
    if tissue is None or tissue.mean() < _SMALLEST_FIELD:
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


def _sample(rgb: U8, side: int) -> U8:
    # Averaging would close the gaps between letters, by which text is told from tissue.
    scale = side / min(rgb.shape[:2])
    if scale > 0.9:
        return np.ascontiguousarray(rgb)
    size = round(rgb.shape[1] * scale), round(rgb.shape[0] * scale)
    return np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def _find_tissue(rgb: U8) -> Bools | None:
    if min(rgb.shape[:2]) < _SMALLEST_SIDE or (contrast := border_contrast(rgb)) is None:
        return None
    body = main_body(contrast > NOISE)
    if not body.any():
        return None
    if (nested := _find_nested(rgb, body)) is not None:
        return nested
    insets = find_insets(rgb, body)
    body = without_halo(main_body(body & ~insets) if insets.any() else body, contrast)
    if not body.any():
        return None
    field = complete_outline(convex_hull(body), contrast, insets)
    insets |= find_blackouts(field & ~insets, body, contrast)
    # The outermost pixels mix tissue with border.
    return erode(field & ~dilate(insets, 3), 3)


def _find_nested(rgb: U8, body: Bools) -> Bools | None:
    """The tissue, if the lit body is itself a frame, with a border of another shade."""
    box = bounding_box(body)
    if body[box].size > 0.95 * body.size or body[box].mean() < 0.97:
        return None
    if (inner := _find_tissue(np.ascontiguousarray(rgb[box]))) is None:
        return None
    tissue = np.zeros_like(body)
    tissue[box] = inner
    return tissue

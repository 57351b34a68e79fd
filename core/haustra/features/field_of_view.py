"""Find the endoscope's image in a tower's frame.

A network marks what is tissue, from the screen as a whole. The field is the convex outline of the
largest piece of tissue, less the insets and bars that the network finds, and less white text.
"""

import cv2
import numpy as np

from haustra.arrays import U8
from haustra.features.field_outline import find_tissue
from haustra.features.masks import bounding_box, resize_mask
from haustra.features.text import find_text
from haustra.features.view import FieldOfView

_TEXT_SIDE = 540
"""The shorter side, in pixels, of the sample in which text is sought."""
_SMALLEST_SIDE = 48


def find_field_of_view(rgb: U8) -> FieldOfView:
    """The tissue in an (H, W, 3) frame, or the whole frame if it has no border."""
    height, width = rgb.shape[:2]
    tissue = find_tissue(rgb) if min(height, width) >= _SMALLEST_SIDE else None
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


def _sample(rgb: U8, side: int) -> U8:
    # Averaging would close the gaps between letters, by which text is told from tissue.
    scale = side / min(rgb.shape[:2])
    if scale > 0.9:
        return np.ascontiguousarray(rgb)
    size = round(rgb.shape[1] * scale), round(rgb.shape[0] * scale)
    return np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)

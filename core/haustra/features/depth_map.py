"""The grey depth map that is stored for each frame."""

import cv2
import numpy as np

from haustra.arrays import F32, U8, Bools
from haustra.features.view import SIZE, FieldOfView, fill_from_nearest, resize

NEAR, FAR = 1, 255


def normalise(depth: F32, mask: Bools) -> U8:
    """Turn (h, w) relative depth, larger when farther, into a (SIZE, SIZE) grey map.

    Tissue, which the square `mask` of any size marks, spans NEAR to FAR. The rest is filled from
    the nearest tissue, so that a line which leaves the field of view stays level.
    """
    square = np.asarray(cv2.resize(depth, (SIZE, SIZE), interpolation=cv2.INTER_LINEAR), np.float32)
    coverage = resize(mask.view(np.uint8) * np.uint8(255), SIZE, SIZE)
    filled = fill_from_nearest(square, coverage == coverage.max())
    near, far = filled.min(), filled.max()
    scale = (FAR - NEAR) / (far - near) if far > near else 0.0
    grey: U8 = np.rint(NEAR + (filled - near) * scale).astype(np.uint8)
    return grey


def in_frame(depth_map: U8, field: FieldOfView, height: int, width: int) -> U8:
    """Lay a depth map over its (height, width) frame, with 0 outside the field of view."""
    canvas = np.zeros((height, width), np.uint8)
    canvas[field.window] = resize(depth_map, *field.mask.shape[::-1]) * field.mask
    return canvas

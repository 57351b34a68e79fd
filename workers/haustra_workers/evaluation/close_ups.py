"""Close-ups cut from a frame, with the truth about where each lies."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra.features.view import FieldOfView

AREAS = (0.5, 0.25, 0.1)
"""The paper's shares of the scene."""
_TRIES = 50
_LEAST_TISSUE = 2 / 3


@dataclass(frozen=True, eq=False)
class CloseUp:
    rgb: U8
    """Enlarged again to the size of the field of view's box."""
    outline: F32
    """(4, 2) its corners in the frame, clockwise from the top left."""


def corners(width: int, height: int) -> F32:
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32) - 0.5


def overlap(first: F32, second: F32) -> float:
    """The intersection over union of two convex (n, 2) outlines."""
    shared, _ = cv2.intersectConvexConvex(first, second)
    return shared / (cv2.contourArea(first) + cv2.contourArea(second) - shared)


def cut(
    rgb: U8, field: FieldOfView, area: float, rng: np.random.Generator, *, altered: bool = False
) -> CloseUp:
    """A share of the field of view's box, at a random place where two thirds of it is tissue.

    An altered one is turned by up to 30°, its exposure is multiplied by 0.7 to 1.3, and it is
    saved as a JPEG of quality 50 to 80.
    """
    height, width = field.mask.shape
    placing = _place(field, area, math.radians(rng.uniform(-30, 30)) if altered else 0, rng)
    inverse = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    warped = cv2.warpAffine(rgb[field.window], placing, (width, height), flags=inverse)
    picture = np.asarray(warped, np.uint8)
    if altered:
        exposed = np.asarray(cv2.convertScaleAbs(picture, alpha=rng.uniform(0.7, 1.3)), np.uint8)
        picture = decode_picture(encode_jpeg(exposed, int(rng.integers(50, 81))))
    outline = corners(width, height) @ placing[:, :2].T + placing[:, 2] + (field.x, field.y)
    return CloseUp(picture, outline.astype(np.float32))


def _place(field: FieldOfView, area: float, angle: float, rng: np.random.Generator) -> F32:
    """The (2, 3) map from a close-up's pixels into the box: the first with enough tissue."""
    size = np.array(field.mask.shape[::-1])
    cos, sin = math.cos(angle), math.sin(angle)
    linear = math.sqrt(area) * np.array([[cos, -sin], [sin, cos]])
    slack = np.maximum(size - np.abs(linear) @ size, 0) / 2
    centres = size / 2 + rng.uniform(-slack, slack, (_TRIES, 2))
    probes = (np.mgrid[:16, :16].reshape(2, -1).T - 7.5) / 16 * size @ linear.T
    x, y = np.clip(centres[:, None] + probes, 0, size - 1).astype(np.intp).T
    centre = centres[np.minimum(field.mask[y, x].mean(axis=0), _LEAST_TISSUE).argmax()]
    return np.column_stack([linear, centre - 0.5 - linear @ (size - 1) / 2]).astype(np.float32)

"""A frame's field of view, and the square view of it that networks and depth lines use."""

from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from haustra.arrays import U8, Bools

T = TypeVar("T", bound=np.generic)

SIZE = 256
"""The side S of a square view and of a depth map."""


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """Where the endoscope's image lies in a frame."""

    x: int
    y: int
    mask: Bools
    """(height, width) of the bounding box whose top left is (x, y). True on tissue, never empty."""

    @classmethod
    def whole(cls, height: int, width: int) -> "FieldOfView":
        return cls(0, 0, np.ones((height, width), np.bool_))

    @property
    def window(self) -> tuple[slice, slice]:
        """The bounding box, as an index into the frame."""
        height, width = self.mask.shape
        return slice(self.y, self.y + height), slice(self.x, self.x + width)

    def frame_mask(self, height: int, width: int) -> Bools:
        """The mask in its place in a frame of this size."""
        mask = np.zeros((height, width), np.bool_)
        mask[self.window] = self.mask
        return mask


@dataclass(frozen=True, eq=False)
class View:
    """The field of view's bounding box, resized to a square."""

    rgb: U8
    """(size, size, 3), with masked pixels filled from the nearest tissue."""
    mask: Bools
    """(size, size), True on tissue."""


def square_view(rgb: U8, field: FieldOfView, size: int = SIZE) -> View:
    """Crop an (H, W, 3) frame to its field of view, resize it and fill what is not tissue."""
    coverage = resize(field.mask.view(np.uint8) * np.uint8(255), size, size)
    # A pixel that mixes tissue with border would smear a dark rim into the fill.
    mask = coverage == coverage.max()
    return View(fill_from_nearest(resize(rgb[field.window], size, size), mask), mask)


def resize(image: U8, width: int, height: int) -> U8:
    """Resize without aliasing when shrinking, and smoothly when enlarging."""
    shrinking = image.shape[0] * image.shape[1] > width * height
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=method), np.uint8)


def fill_from_nearest(image: NDArray[T], mask: Bools) -> NDArray[T]:
    """Give each pixel outside `mask` the value of the nearest pixel inside it."""
    if mask.all():
        return image
    _, nearest = cv2.distanceTransformWithLabels(
        (~mask).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    # Labels number the mask's pixels from 1, in row order.
    filled: NDArray[T] = image[mask].take(np.asarray(nearest, np.intp) - 1, axis=0)
    return filled

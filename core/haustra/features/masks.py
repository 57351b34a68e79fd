"""OpenCV's morphology, on boolean masks."""

import cv2
import numpy as np
from cv2.typing import MatLike

from haustra.arrays import I32, U8, Bools


def erode(mask: Bools, width: int, height: int | None = None) -> Bools:
    """Erode by a rectangle, or a square if it has no height. The array's edge erodes nothing."""
    kernel = np.ones((height or width, width), np.uint8)
    return np.asarray(cv2.erode(mask.view(np.uint8), kernel)).view(np.bool_)


def dilate(mask: Bools, width: int, height: int | None = None) -> Bools:
    """Dilate by a rectangle, or a square if it has no height."""
    kernel = np.ones((height or width, width), np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), kernel)).view(np.bool_)


def components(mask: Bools) -> tuple[I32, I32]:
    """Label connected parts from 1, and give each one's x, y, width, height and area in a row."""
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return np.asarray(labels, np.int32), np.asarray(boxes[1:], np.int32)


def parts_edged_with(mask: Bools, edge: Bools, kind: Bools, share: float) -> Bools:
    """The connected parts of `mask` in which more than `share` of the `edge` pixels are `kind`."""
    labels, boxes = components(mask)
    length = np.bincount(labels[edge], minlength=len(boxes) + 1)
    chosen = np.bincount(labels[edge & kind], minlength=len(boxes) + 1) > share * length
    return chosen.take(labels) if chosen.any() else np.zeros_like(mask)


def bounding_box(mask: Bools) -> tuple[slice, slice]:
    """The rows and columns that hold a mask."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(y, y + height), slice(x, x + width)


def largest_channel(image: MatLike) -> U8:
    """(H, W, 3) to (H, W). NumPy's `max` over a short last axis is many times slower."""
    first, second, third = cv2.split(image)
    return np.asarray(cv2.max(cv2.max(first, second), third), np.uint8)


def resize_mask(mask: Bools, height: int, width: int) -> Bools:
    """Resize with interpolation, which smooths the steps of a diagonal edge."""
    return np.asarray(cv2.resize(mask.view(np.uint8) * np.uint8(255), (width, height)) > 127)

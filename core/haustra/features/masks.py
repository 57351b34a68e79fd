"""OpenCV's morphology, on boolean masks."""

from collections.abc import Sequence

import cv2
import numpy as np
from cv2.typing import MatLike

from haustra.arrays import I32, Bools


def erode(mask: Bools, width: int, height: int | None = None) -> Bools:
    """Erode by a rectangle, or a square if it has no height. The array's edge erodes nothing."""
    kernel = np.ones((height or width, width), np.uint8)
    return np.asarray(cv2.erode(mask.view(np.uint8), kernel)).view(np.bool_)


def dilate(mask: Bools, width: int, height: int | None = None) -> Bools:
    """Dilate by a rectangle, or a square if it has no height."""
    kernel = np.ones((height or width, width), np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), kernel)).view(np.bool_)


def outlines(mask: Bools) -> Sequence[MatLike]:
    """The outer contour of each connected part."""
    return cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def without_holes(mask: Bools) -> Bools:
    filled = np.zeros(mask.shape, np.uint8)
    cv2.drawContours(filled, outlines(mask), -1, 1, cv2.FILLED)
    return filled.view(np.bool_)


def part_boxes(mask: Bools) -> I32:
    """(n, 4): the x, y, width and height of each connected part."""
    return np.array([cv2.boundingRect(part) for part in outlines(mask)], np.int32).reshape(-1, 4)


def bounding_box(mask: Bools) -> tuple[slice, slice]:
    """The rows and columns that hold a mask."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(y, y + height), slice(x, x + width)


def resize_mask(mask: Bools, height: int, width: int) -> Bools:
    """Resize with interpolation, which smooths the steps of a diagonal edge."""
    return np.asarray(cv2.resize(mask.view(np.uint8) * np.uint8(255), (width, height)) > 127)

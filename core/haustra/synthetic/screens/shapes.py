"""Rectangles on a screen, and the outlines that an endoscope's image takes."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import F32, U8

_SUBPIXEL_BITS = 4
_ANGLES = np.linspace(0, 2 * np.pi, 96, endpoint=False)


@dataclass(frozen=True)
class Box:
    """In pixels. It may reach past the screen's edges."""

    x: int
    y: int
    width: int
    height: int

    @property
    def window(self) -> tuple[slice, slice]:
        """The part that is on the screen, as an index."""
        rows = slice(max(self.y, 0), max(self.y + self.height, 0))
        return rows, slice(max(self.x, 0), max(self.x + self.width, 0))

    def overlaps(self, other: "Box") -> bool:
        across = self.x < other.x + other.width and other.x < self.x + self.width
        return across and self.y < other.y + other.height and other.y < self.y + self.height


def random_outline(rng: Generator) -> F32:
    """(n, 2) corners of a convex shape that fills the square from -1 to 1."""
    kind = rng.choice(["octagon", "circle", "barrel", "rectangle"], p=[0.38, 0.38, 0.12, 0.12])
    circle = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    if kind == "octagon":
        x, y = 1 - rng.uniform(0.12, 0.58) * rng.uniform(0.8, 1.2, 2)
        half = np.array([(1, -y), (1, y), (x, 1), (-x, 1)])
        corners = np.concatenate([half, -half])
    elif kind == "circle":
        # The sensor's edges cut the circle at the top and bottom, and perhaps at the sides.
        across = 1 if rng.random() < 0.6 else rng.uniform(1, 1.2)
        down = 1 if rng.random() < 0.25 else rng.uniform(across, 1.45)
        corners = np.clip(circle * (across, down), -1, 1)
    elif kind == "barrel":
        corners = np.sign(circle) * np.abs(circle) ** rng.uniform(0.15, 0.8)
    else:
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    return np.asarray(corners, np.float32)


def coverage(outline: F32, box: Box, height: int, width: int) -> U8:
    """(height, width) from 0 to 255: how much of each pixel the outline covers, when in `box`."""
    points = (outline + 1) / 2 * (box.width - 1, box.height - 1) + (box.x, box.y)
    drawn = np.zeros((height, width), np.uint8)
    fixed_point = np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillConvexPoly(drawn, fixed_point, 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    return drawn


def blend(under: U8, over: U8, share: U8) -> U8:
    """Lay one (H, W, 3) picture on another. `share` is (H, W), and 255 where `over` hides all."""
    weight = share.astype(np.float32) / 255
    return np.asarray(cv2.blendLinear(over, under, weight, 1 - weight), np.uint8)

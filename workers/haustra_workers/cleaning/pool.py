"""Where the frames of an exam, or of a layout, have writing. An overlay keeps its place."""

from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import I32, Bools
from haustra.features.view import FieldOfView

GRID = 180, 240
"""Rows and columns of cells over the whole frame, in which the field's box may shift."""
_USUAL, _OCCASIONAL = 0.4, 0.1
"""Shares of the frames. A highlight that was taken for writing moves on, and stays under both."""


@dataclass(frozen=True, eq=False)
class Pool:
    frames: int
    votes: I32
    """For each cell, the frames with writing in it."""

    @classmethod
    def of_frame(cls, written: Bools, field: FieldOfView, shape: tuple[int, ...]) -> "Pool":
        """`written` stretches over the field's box, in a frame of this shape."""
        to_box = _cells_to_box(field, shape, written.shape)
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        cells = cv2.warpAffine(written.view(np.uint8), to_box, GRID[::-1], flags=flags)
        return cls(1, cells.astype(np.int32))

    def __add__(self, other: "Pool") -> "Pool":
        return Pool(self.frames + other.frames, self.votes + other.votes)

    def to_blank(self, doubtful: Bools, field: FieldOfView, shape: tuple[int, ...]) -> Bools:
        """Where writing is usual, and where it is occasional and this frame is `doubtful`."""
        usual = self.votes >= max(2, _USUAL * self.frames)
        occasional = self.votes >= max(1, _OCCASIONAL * self.frames)
        levels = usual.view(np.uint8) + occasional.view(np.uint8)
        to_box = _cells_to_box(field, shape, doubtful.shape)
        here = cv2.warpAffine(levels, to_box, doubtful.shape[::-1], flags=cv2.INTER_NEAREST)
        return np.asarray(here + doubtful >= 2)


def _cells_to_box(
    field: FieldOfView, frame: tuple[int, ...], box: tuple[int, ...]
) -> cv2.typing.MatLike:
    """The affine map from a cell to a pixel of a mask that stretches over the field's box."""
    stretch = np.divide(box, field.mask.shape)
    scale = stretch * frame[:2] / GRID
    top, left = (scale - 1) / 2 - stretch * (field.y, field.x)
    return np.array([[scale[1], 0, left], [0, scale[0], top]])

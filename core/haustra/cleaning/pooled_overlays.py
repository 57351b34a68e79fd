"""Where the frames of a study, or of a layout, have writing. An overlay keeps its place."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import I32, U8, Bools
from haustra.cleaning.findings import Cleaned, Findings, HeldBack
from haustra.features.masks import resize_mask
from haustra.features.view import FieldOfView

GRID = 180, 240
"""Rows and columns of cells over the whole frame, in which the field's box may shift."""
_USUAL, _OCCASIONAL = 0.4, 0.1
"""Shares of the frames. A highlight that was taken for writing moves on, and stays under both."""
_LEAST_KEPT = 0.5
"""Of the field of view. More writing than that makes a page, not an overlay."""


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

    def to_blank(self, doubtful: Bools, field: FieldOfView, shape: tuple[int, ...]) -> Bools:
        """Where writing is usual, and where it is occasional and this frame is `doubtful`."""
        usual = self.votes >= max(2, _USUAL * self.frames)
        occasional = self.votes >= max(1, _OCCASIONAL * self.frames)
        levels = usual.view(np.uint8) + occasional.view(np.uint8)
        to_box = _cells_to_box(field, shape, doubtful.shape)
        here = cv2.warpAffine(levels, to_box, doubtful.shape[::-1], flags=cv2.INTER_NEAREST)
        return np.asarray(here + doubtful >= 2)


@dataclass(frozen=True, eq=False)
class Pooled:
    """A frame's own findings, with the pools that it belongs to."""

    findings: Findings
    pools: Sequence[Pool]

    def clean(self, rgb: U8, restored: bool = False) -> Cleaned | HeldBack:
        """Blank the whole (H, W, 3) frame. A `restored` one is held back only if none is left."""
        mask, held_back = self._left(rgb.shape)
        if held_back and not (restored and mask.any()):
            return held_back
        field = self.findings.field
        tissue = np.asarray(cv2.copyTo(rgb[field.window], mask.view(np.uint8)), np.uint8)
        doubt = 1.0 if held_back else self.findings.doubt
        return Cleaned(tissue, mask, field.x, field.y, _share(mask, field), doubt)

    def shown(self, height: int, width: int) -> Bools:
        """The frame's pixels that may be shown as another patient's: none, if it is held back."""
        mask, held_back = self._left((height, width))
        shown = np.zeros((height, width), np.bool_)
        if not held_back:
            shown[self.findings.field.window] = mask
        return shown

    def _left(self, shape: tuple[int, ...]) -> tuple[Bools, HeldBack | None]:
        """What is not blanked in the field's box, and why even that is held back, if it is."""
        found, blank = self.findings, self.findings.blank.copy()
        for pool in self.pools:
            blank |= pool.to_blank(found.doubtful, found.field, shape)
        mask = found.field.mask & ~resize_mask(blank, *found.field.mask.shape)
        if not found.held_back and _share(mask, found.field) < _LEAST_KEPT:
            return mask, HeldBack.TOO_MUCH_TEXT
        return mask, found.held_back


def _share(mask: Bools, field: FieldOfView) -> float:
    return np.count_nonzero(mask) / np.count_nonzero(field.mask)


def _cells_to_box(
    field: FieldOfView, frame: tuple[int, ...], box: tuple[int, ...]
) -> cv2.typing.MatLike:
    """The affine map from a cell to a pixel of a mask that stretches over the field's box."""
    stretch = np.divide(box, field.mask.shape)
    scale = stretch * frame[:2] / GRID
    top, left = (scale - 1) / 2 - stretch * (field.y, field.x)
    return np.array([[scale[1], 0, left], [0, scale[0], top]])

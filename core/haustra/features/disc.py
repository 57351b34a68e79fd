"""The depth map's inscribed disc in polar cells: the part of a view that a roll keeps."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from haustra.arrays import F32, I64, U8
from haustra.features.view import SIZE

RINGS, SECTORS = 8, 32
STEPS = 4
"""A query is tried at this many angles within each sector."""
TURNS = SECTORS * STEPS

_BLUR = SIZE / 10
_BLUR_REMOVED = 0.8
_MEAN, _DEVIATION = 128, 40
# Keeps the rounding noise of a nearly flat map from being stretched into a shape.
_LEAST_DEVIATION = 0.25


@dataclass(frozen=True, eq=False)
class _Cells:
    pixels: I64
    """The disc's pixels as flat indices into a map, cell after cell."""
    starts: I64
    areas: I64
    blur: F32
    """(cells, cells) Gaussian weights. Each row adds up to 1."""


def depth_disc(depth_map: U8) -> U8:
    """(RINGS, SECTORS) relief in cells of equal area, outwards and clockwise from three o'clock.

    A roll moves the square's corners in and out of view, and with them the map's nearest and
    farthest points, so the result does not depend on the map's offset or scale.
    """
    cells = _cells()
    sums = np.add.reduceat(depth_map.take(cells.pixels), cells.starts, dtype=np.int32)
    means = (sums / cells.areas).astype(np.float32)
    # Estimators err most in the far lumen, and in broad slopes. Folds and polyps outlast both cuts.
    relief = np.sqrt(means - means.min())
    relief -= _BLUR_REMOVED * (cells.blur @ relief)
    standard = (relief - relief.mean()) / max(relief.std(), _LEAST_DEVIATION)
    grey = np.rint(_MEAN + _DEVIATION * standard).clip(0, 255)
    return np.asarray(grey.reshape(RINGS, SECTORS), np.uint8)


def turned(disc: U8) -> U8:
    """(TURNS, RINGS, SECTORS): the disc turned clockwise by each multiple of 360° / TURNS."""
    share = np.arange(STEPS)[:, None, None] / STEPS
    within = np.rint((1 - share) * disc + share * np.roll(disc, 1, axis=1)).astype(np.uint8)
    sources = (np.arange(SECTORS) - np.arange(SECTORS)[:, None]) % SECTORS
    return np.moveaxis(within[:, :, sources], 2, 0).reshape(TURNS, RINGS, SECTORS)


@cache
def _cells() -> _Cells:
    y, x = np.indices((SIZE, SIZE)).reshape(2, -1) - (SIZE - 1) / 2
    ring = (RINGS * (x**2 + y**2) / (SIZE / 2) ** 2).astype(np.int64)
    # Sectors are centred on the axes and diagonals, so that no pixel lies on an edge.
    sector = np.rint(np.arctan2(y, x) * SECTORS / (2 * np.pi)).astype(np.int64) % SECTORS
    cell = ring * SECTORS + sector
    areas = np.bincount(cell[ring < RINGS])
    pixels, starts = np.argsort(cell, kind="stable")[: areas.sum()], areas.cumsum() - areas
    centres = np.add.reduceat((x + 1j * y)[pixels], starts) / areas
    blur = np.exp(-0.5 * (np.abs(centres[:, None] - centres) / _BLUR) ** 2)
    return _Cells(pixels, starts, areas, (blur / blur.sum(axis=1)[:, None]).astype(np.float32))

"""The depth map's inscribed disc in polar cells: the part of a view that a roll keeps."""

from functools import cache

import numpy as np

from haustra.arrays import I64, U8
from haustra.features.view import SIZE

RINGS, SECTORS = 8, 32
STEPS = 4
"""A query is tried at this many angles within each sector."""
TURNS = SECTORS * STEPS

_MEAN, _DEVIATION = 128, 48


def depth_disc(depth_map: U8) -> U8:
    """(RINGS, SECTORS) mean depths: rings from the centre, sectors clockwise from three o'clock.

    A roll moves the square's corners in and out of view, and with them the map's nearest and
    farthest points, so the cells are brought to a fixed mean and deviation of their own.
    """
    cell_of_pixel, areas = _cells()
    means = np.bincount(cell_of_pixel, depth_map.ravel())[: len(areas)] / areas
    standard = (means - means.mean()) / max(means.std(), 1)
    grey = np.rint(_MEAN + _DEVIATION * standard).clip(0, 255)
    return np.asarray(grey.reshape(RINGS, SECTORS), np.uint8)


def turned(disc: U8) -> U8:
    """(TURNS, RINGS, SECTORS): the disc turned clockwise by each multiple of 360° / TURNS."""
    share = np.arange(STEPS)[:, None, None] / STEPS
    within = np.rint((1 - share) * disc + share * np.roll(disc, 1, axis=1)).astype(np.uint8)
    return np.concatenate([np.roll(within, sector, axis=2) for sector in range(SECTORS)])


@cache
def _cells() -> tuple[I64, I64]:
    """Each pixel's cell, numbered past the last if it is outside the disc, and each cell's area."""
    y, x = np.indices((SIZE, SIZE)) - (SIZE - 1) / 2
    ring = (np.hypot(x, y) * RINGS / (SIZE / 2)).astype(np.int64)
    # Sectors are centred on the axes and diagonals, so that no pixel lies on an edge.
    sector = np.rint(np.arctan2(y, x) * SECTORS / (2 * np.pi)).astype(np.int64) % SECTORS
    cell_of_pixel = (ring * SECTORS + sector).ravel()
    return cell_of_pixel, np.bincount(cell_of_pixel)[: RINGS * SECTORS]

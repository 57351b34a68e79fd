"""The similarity of square-rooted F-HS histograms, from one short row of bytes a frame.

A frame's hues seldom span more than 72°, so the 30 hues are folded onto 6. That is exact for two
frames within one such span. Hues further apart share slots under scrambled signs, and cancel.
"""

from collections.abc import Mapping

import numpy as np
from numba import njit

from haustra.arrays import F32, I64, U8
from haustra.features.colour import BINS, SATURATIONS, Colour
from haustra.scan.simd import gap

COLUMN = "hellinger"
_HUES = 6
_LENGTH = _HUES * SATURATIONS
DTYPE = np.dtype((np.uint8, (_LENGTH,)))

_UNIT = 127


def _folding() -> tuple[I64, F32]:
    """Each bin's slot and sign."""
    bins = np.arange(BINS)
    turn, hue = np.divmod(bins // SATURATIONS, _HUES)
    saturation = (bins * (1 + 6 * turn) + 11 * turn) % SATURATIONS
    odd = np.bitwise_count(bins * 2654435761 % (1 << 32)) % 2
    return hue * SATURATIONS + saturation, np.where(odd, -1, 1).astype(np.float32)


_SLOTS, _SIGNS = _folding()


def row(colour: Colour) -> U8:
    """(192,) the folded roots at a length of 127, around 128."""
    folded = np.bincount(_SLOTS, _SIGNS * np.sqrt(colour.histograms[0]), _LENGTH)
    return np.asarray(np.rint(folded * _UNIT / (np.linalg.norm(folded) + 1e-9)) + 128, np.uint8)


def colour_similarity(
    query: Colour, columns: Mapping[str, np.ndarray], rows: I64 | None = None
) -> F32:
    """The Bhattacharyya coefficient, 0 to 1, of the query's F-HS with that of `rows`, or of all."""
    codes = columns[COLUMN] if rows is None else columns[COLUMN][rows]
    return _cosines(row(query), np.ascontiguousarray(codes))


@njit(cache=True, nogil=True)
def _cosines(query: U8, codes: U8) -> F32:
    scores = np.empty(len(codes), np.float32)
    for i in range(len(codes)):
        squared = gap(query, 0, codes, i * _LENGTH, 128, 2, 0)
        squared += gap(query, 128, codes, i * _LENGTH + 128, 64, 2, 0)
        scores[i] = max(1 - squared * (0.5 / _UNIT**2), 0)
    return scores

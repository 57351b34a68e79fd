"""The similarity of square-rooted F-HS histograms, from one short row of bytes a frame."""

from collections.abc import Mapping

import numpy as np
from numba import njit

from haustra.arrays import F32, I64
from haustra.features.colour import BINS, HUES, SATURATIONS, Colour

COLUMN = "hellinger"
HUES_KEPT = 6
LENGTH = HUES_KEPT * SATURATIONS
DTYPE = np.dtype((np.int8, (LENGTH,)))


def _folding() -> tuple[I64, F32]:
    """Each bin's slot and sign. Hues 72° apart share slots, scrambled so that they cancel."""
    turn, hue = np.divmod((np.arange(BINS) // SATURATIONS + 2) % HUES, HUES_KEPT)
    saturation = (np.arange(BINS) * (1 + 6 * turn) + 11 * turn) % SATURATIONS
    odd = np.bitwise_count(np.arange(BINS) * 2654435761 % (1 << 32)) % 2
    return hue * SATURATIONS + saturation, np.where(odd, -1, 1).astype(np.float32)


_SLOTS, _SIGNS = _folding()


def _folded(colour: Colour) -> F32:
    folded = np.bincount(_SLOTS, _SIGNS * np.sqrt(colour.histograms[0]), LENGTH)
    return np.asarray(folded / max(np.linalg.norm(folded), 1e-9), np.float32)


def row(colour: Colour) -> np.ndarray:
    return np.asarray(np.rint(_folded(colour) * 127), np.int8)


def colour_similarity(
    query: Colour, columns: Mapping[str, np.ndarray], rows: I64 | None = None
) -> F32:
    """The Bhattacharyya coefficient, 0 to 1, of the query's F-HS with that of `rows`, or of all."""
    codes = columns[COLUMN] if rows is None else columns[COLUMN][rows]
    return _cosines(np.asarray(codes), _folded(query))


@njit(cache=True, nogil=True, fastmath=True)
def _cosines(codes: np.ndarray, query: F32) -> F32:
    scores = np.empty(len(codes), np.float32)
    for i in range(len(codes)):
        dot, energy = np.float32(0), np.float32(1e-6)
        for j in range(LENGTH):
            value = np.float32(codes[i, j])
            dot += value * query[j]
            energy += value * value
        scores[i] = min(max(dot / np.sqrt(energy), 0), 1)
    return scores

"""The paper's histogram similarities (its equations 3 to 5), exact and from an index column."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from haustra.arrays import F32
from haustra.features.colour import BINS, PARTS, Colour

COLUMN = "peaks"
PEAKS = 12
"""How many of each histogram's bins the index keeps."""
DTYPE = np.dtype((np.uint16, (PARTS + 1, PEAKS)))

_LEVEL_BITS = 6
_TOP = (1 << _LEVEL_BITS) - 1


def similarity(queries: F32, targets: F32, *, zoom: bool) -> F32:
    """(q, n) from -1 to 1, between (q, P + 1, bins) and (n, P + 1, bins) histograms.

    Duplicates score the mean correlation of the wholes and of corresponding parts. A close-up is
    taken whole, and scores the mean of its best two with a target's whole and parts.
    """
    ours = _standardised(queries[:, :1] if zoom else queries).transpose(1, 0, 2)
    correlations = ours @ _standardised(targets).transpose(1, 2, 0)
    pool = np.sort(correlations, axis=0)[-2:] if zoom else correlations
    return np.asarray(pool.mean(axis=0), np.float32)


def row(colour: Colour) -> NDArray[np.uint16]:
    """Each histogram's highest bins: the bin in the upper 10 bits, its height in the lower 6."""
    bins = np.argsort(-colour.histograms, axis=1, kind="stable")[:, :PEAKS]
    heights = np.take_along_axis(colour.histograms, bins, axis=1)
    levels = np.rint(heights / np.maximum(heights[:, :1], 1e-9) * _TOP)
    return np.asarray((bins << _LEVEL_BITS) + levels, np.uint16)


def estimate(query: Colour, column: NDArray[np.uint16], *, zoom: bool) -> F32:
    """(rows,) `similarity` to every row, as far as its peaks tell."""
    return _estimate(_standardised(query.histograms), np.asarray(column), zoom)


def _standardised(histograms: F32) -> F32:
    """Centred and of length 1, so that a dot product is a correlation. A flat one becomes zero."""
    centred = histograms - histograms.mean(axis=-1, keepdims=True)
    length = np.sqrt(np.vecdot(centred, centred))[..., None]
    centred /= np.where(length > 1e-6, length, np.inf)
    return np.asarray(centred, np.float32)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _estimate(query: F32, peaks: NDArray[np.uint16], zoom: bool) -> F32:
    scores = np.empty(len(peaks), np.float32)
    for i in range(len(peaks)):
        total, first, second = 0.0, -1.0, -1.0
        for part in range(PARTS + 1):
            dot, mass, energy = 0.0, 0, 0
            for k in range(PEAKS):
                level, place = peaks[i, part, k] & _TOP, peaks[i, part, k] >> _LEVEL_BITS
                dot += query[0 if zoom else part, place] * level
                mass += level
                energy += level * level
            value = dot / np.sqrt(max(energy - mass * mass / BINS, 1))
            total, first, second = total + value, max(first, value), max(second, min(first, value))
        scores[i] = (first + second) / 2 if zoom else total / (PARTS + 1)
    return scores

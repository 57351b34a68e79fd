"""The paper's histogram similarities (its equations 3 to 5), exact and from an index column."""

import numpy as np
from numba import njit

from haustra.arrays import F32
from haustra.features.colour import BINS, PARTS, Colour

COLUMN = "peaks"
PEAKS = 16
"""How many of each histogram's bins the index keeps."""
DTYPE = np.dtype((np.uint16, (PARTS + 1, PEAKS)))

_LEVELS = 63


def standardised(histograms: F32) -> F32:
    """Centre (..., bins) histograms and scale them to length 1: a dot product is equation 3.

    A flat histogram has no correlation, and becomes zero.
    """
    centred = histograms - histograms.mean(axis=-1, keepdims=True)
    length = np.linalg.norm(centred, axis=-1, keepdims=True)
    return np.asarray(centred / np.where(length > 1e-6, length, np.inf), np.float32)


def similarity(query: F32, targets: F32, *, zoom: bool) -> F32:
    """(n,) from -1 to 1, for a standardised (P + 1, bins) query and (n, P + 1, bins) targets."""
    return _pooled(np.einsum("pb,npb->np", _facing(query, zoom), targets), zoom)


def row(colour: Colour) -> np.ndarray:
    """Each histogram's highest bins: the bin in the upper 10 bits, its height in the lower 6."""
    bins = np.argsort(-colour.histograms, axis=1, kind="stable")[:, :PEAKS]
    heights = np.take_along_axis(colour.histograms, bins, axis=1)
    levels = np.rint(heights / np.maximum(heights[:, :1], 1e-9) * _LEVELS)
    return np.asarray(bins * (_LEVELS + 1) + levels, np.uint16)


def estimate(query: Colour, column: np.ndarray, *, zoom: bool) -> F32:
    """`similarity` to every row, as far as its peaks tell."""
    facing = np.ascontiguousarray(_facing(standardised(query.histograms), zoom))
    return _pooled(_correlations(facing, np.asarray(column)), zoom)


def _facing(query: F32, zoom: bool) -> F32:
    """What each of a target's histograms is compared with: a close-up is always taken whole."""
    return np.broadcast_to(query[0], query.shape) if zoom else query


def _pooled(correlations: F32, zoom: bool) -> F32:
    pool = np.sort(correlations, axis=1)[:, -2:] if zoom else correlations
    return np.asarray(pool.mean(axis=1), np.float32)


@njit(cache=True, nogil=True)
def _correlations(query: F32, peaks: np.ndarray) -> F32:
    correlations = np.empty((len(peaks), PARTS + 1), np.float32)
    for i in range(len(peaks)):
        for part in range(PARTS + 1):
            dot, total, energy = np.float32(0), 0, 0
            for k in range(PEAKS):
                level = peaks[i, part, k] & _LEVELS
                dot += query[part, peaks[i, part, k] >> 6] * np.float32(level)
                total += level
                energy += level * level
            correlations[i, part] = dot / np.sqrt(max(energy - total * total / BINS, 1))
    return correlations

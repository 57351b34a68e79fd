"""Jensen–Shannon divergence between depth lines, and a lower bound on it that needs no logarithm.

A line divided by its total is a distribution along the line. Divergences are in bits, and are
summed over the four lines.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from haustra.arrays import F32, I64, U8
from haustra.features.depth_lines import LINES
from haustra.features.view import SIZE

# Far more than float32 arithmetic can lose, in grey levels and as a share of the bound.
_GUARD = 1e-3


def shares(lines: U8, segments: int = SIZE) -> NDArray[np.float64]:
    """(LINES, segments): the share of each line's total that lies in each of its segments."""
    sums = lines.reshape(LINES, segments, -1).sum(axis=2, dtype=np.float64)
    return np.asarray(sums / np.maximum(sums.sum(axis=1, keepdims=True), 1))


@njit(cache=True, nogil=True)
def divergences(query: NDArray[np.float64], lines: U8, rows: I64) -> F32:
    """The divergence between a query's `shares` and each of the rows of (n, LINES, SIZE) lines."""
    results = np.empty(len(rows), np.float32)
    for i, row in enumerate(rows):
        nats = 0.0
        for line in range(LINES):
            total = max(lines[row, line].sum(), 1)
            for at in range(SIZE):
                p, q = lines[row, line, at] / total, query[line, at]
                if p > 0:
                    nats += p * np.log(2 * p / (p + q))
                if q > 0:
                    nats += q * np.log(2 * q / (p + q))
        results[i] = max(nats, 0.0) / (2 * np.log(2))
    return results


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def lower_bounds(query: F32, means: U8, totals: NDArray[np.uint16], rows: I64) -> F32:
    """Bound `divergences` from below, given (n, LINES) exact totals.

    A row of `means` holds the rounded segment means of all four lines, or the lines themselves,
    and `query` its flattened `shares`. Merging samples into segments never raises the divergence,
    and in nats that is at least a quarter of the sum of (p − q)² / (p + q).
    """
    width = means.shape[1]
    segments = width // LINES
    slack = np.float32(_GUARD + (0.5 if segments < SIZE else 0.0))
    results, scales = np.empty(len(rows), np.float32), np.empty(width, np.float32)
    for i, row in enumerate(rows):
        # Both sides are scaled to the row's grey levels, where the rounding is known.
        for line in range(LINES):
            scale = max(totals[row, line], 1) * segments / SIZE
            for at in range(segments):
                scales[np.uint64(line * segments + at)] = scale
        bound = np.float32(0)
        for at in range(width):
            p, q = np.float32(means[row, at]), query[at] * scales[at]
            apart = max(abs(p - q) - slack, np.float32(0))
            bound += apart * apart / ((p + q + slack) * scales[at])
        results[i] = bound * (1 - _GUARD) / (4 * np.log(2))
    return results

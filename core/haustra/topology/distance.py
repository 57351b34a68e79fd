"""The five distances between two sets of depth lines."""

from enum import StrEnum

import numpy as np

from haustra.arrays import F32, I32, I64, U8
from haustra.errors import InvalidInputError
from haustra.features.depth_lines import LINES
from haustra.features.view import SIZE
from haustra.topology import jensen_shannon, kernels


class Distance(StrEnum):
    MAE = "mae"
    RMSE = "rmse"
    FIRST_DERIVATIVE = "first-derivative"
    SECOND_DERIVATIVE = "second-derivative"
    JENSEN_SHANNON = "jensen-shannon"


POWERS = {Distance.MAE: 1, Distance.RMSE: 2}
"""The distances that are a norm of the grey differences, and that norm's power."""

_ORDERS = {Distance.FIRST_DERIVATIVE: 1, Distance.SECOND_DERIVATIVE: 2}

# About the median distance between unrelated rendered scenes.
_UNRELATED = {
    Distance.MAE: 225.0,
    Distance.RMSE: 150.0,
    Distance.FIRST_DERIVATIVE: 1500.0,
    Distance.SECOND_DERIVATIVE: 1100.0,
    Distance.JENSEN_SHANNON: 0.4,
}


def distances(query_lines: U8, gallery_lines: U8, distance: Distance = Distance.MAE) -> F32:
    """(n,) distances from (LINES, SIZE) lines to each of (n, LINES, SIZE), with no pruning."""
    for shape, dtype in (
        (query_lines.shape, query_lines.dtype),
        (gallery_lines.shape[1:], gallery_lines.dtype),
    ):
        if shape != (LINES, SIZE) or dtype != np.uint8:
            raise InvalidInputError(f"Depth lines are {LINES, SIZE} uint8, not {shape} {dtype}.")
    gallery = np.ascontiguousarray(gallery_lines)
    return distances_at(query_lines, gallery, np.arange(len(gallery)), distance)


def distances_at(query_lines: U8, lines: U8, rows: I64, distance: Distance) -> F32:
    """`distances` for some rows of C-contiguous lines, which the caller has checked."""
    if distance == Distance.JENSEN_SHANNON:
        return jensen_shannon.divergences(jensen_shannon.shares(query_lines), lines, rows)
    probe, table = query_lines.flatten(), lines.reshape(-1, LINES * SIZE)
    if distance in _ORDERS:
        return kernels.derivative_gaps(probe, table, rows, _ORDERS[distance]).astype(np.float32)
    power = POWERS[distance]
    return from_gaps(kernels.gaps(probe, table, rows, power), probe.size, power)


def from_gaps(gaps: I32, samples: int, power: int) -> F32:
    """MAE or RMSE from sums over `samples` values. The paper divides by one line's length."""
    return np.asarray((gaps * (LINES / samples)) ** (1 / power), np.float32)


def similarity(distance_values: F32, distance: Distance = Distance.MAE) -> F32:
    """A score that falls from 1, for equal shapes, through about 0.25 for unrelated ones to 0.

    It orders results and is no probability.
    """
    return np.asarray(1 / (1 + np.asarray(distance_values) / _UNRELATED[distance]) ** 2, np.float32)

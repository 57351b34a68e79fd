"""The second paper's measures (its equations 6 to 8), from where the right answers were ranked."""

from collections.abc import Sequence

import numpy as np

from haustra.arrays import I64

NEVER = np.iinfo(np.int64).max


def places(ranked: I64, relevant: I64) -> I64:
    """The ranks from 1 of the relevant frames, in order, with `NEVER` for those not listed."""
    found = np.flatnonzero(np.isin(ranked, relevant)) + 1
    return np.concatenate([found, np.full(len(relevant) - len(found), NEVER)])


def recalls(ranks: Sequence[I64], top: int) -> list[float]:
    """Each query's share of its relevant frames within the top results."""
    return [float(np.mean(query <= top)) for query in ranks]


def mean_average_precision(ranks: Sequence[I64], top: int) -> float:
    """Each query's precisions are divided by its count of relevant frames, so the best is 1."""
    precisions = [np.mean((query <= top) * np.arange(1, len(query) + 1) / query) for query in ranks]
    return float(np.mean(precisions))

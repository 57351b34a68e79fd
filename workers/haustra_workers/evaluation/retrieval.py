"""Each frame as a query against all the others, and how often it finds its own group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from haustra import topology
from haustra.arrays import F32, I32, I64
from haustra.features.shape import Shape
from haustra.scan.top_k import Candidates, best

TOP = 4
"""The first paper scores the first one to four results."""


@dataclass(frozen=True)
class Scores:
    """Means over the queries, for the first 1 to TOP results."""

    precision: list[float]
    """The share of those results that are in the query's group. The paper calls this F1."""
    f1: list[float]
    """The harmonic mean of precision and of recall among the group's other frames."""


def rank_shapes(
    shapes: Sequence[Shape],
    distance: topology.Distance = topology.Distance.MAE,
    roll: bool = False,
) -> I64:
    """(n, TOP) nearest other frames, by the server's topology search."""
    columns = topology.columns(shapes)
    return np.stack(
        [
            topology.nearest(shape, columns, _others(row, len(shapes)), TOP, distance, roll).rows
            for row, shape in enumerate(shapes)
        ]
    )


def rank_vectors(vectors: F32) -> I64:
    """(n, TOP) nearest other rows of (n, d) vectors, by Euclidean distance."""
    squares = np.square(vectors).sum(axis=1)
    return np.stack(
        [
            best(2 * (vectors @ vector) - squares, _others(row, len(vectors)), TOP)
            for row, vector in enumerate(vectors)
        ]
    )


def score(ranked: I64, groups: I32) -> Scores:
    """Score (n, TOP) results. A frame alone in its group is no query, though it may be found."""
    relevant = np.bincount(groups)[groups] - 1
    asked = relevant > 0
    found = np.cumsum(groups[ranked] == groups[:, None], axis=1)[asked]
    k = np.arange(1, TOP + 1)
    f1 = 2 * found / (k + relevant[asked, None])
    return Scores((found / k).mean(axis=0).tolist(), f1.mean(axis=0).tolist())


def _others(row: int, count: int) -> Candidates:
    return Candidates(np.arange(count) != row)

"""Which rows of the index a search may return, and how its best ones are cut."""

from dataclasses import dataclass

import numpy as np

from haustra.arrays import F32, I32, I64, Bools


@dataclass(frozen=True, eq=False)
class Candidates:
    allowed: Bools
    """(rows,), False where a filter or a deletion rules the row out."""
    groups: I32 | None = None
    """(rows,) non-negative keys. When given, only the best row of each key is returned."""


def best(scores: F32, candidates: Candidates, k: int) -> I64:
    """The k allowed rows with the highest scores, best first. Ties go to the earlier row."""
    rows = np.flatnonzero(candidates.allowed)
    values = scores[rows]
    wanted = k
    while True:
        top = rows
        if wanted < len(rows):
            top = rows[values >= np.partition(values, -wanted)[-wanted]]
        ranked = first_of_each_group(top[np.argsort(-scores[top], kind="stable")], candidates)
        if len(ranked) >= k or len(top) == len(rows):
            return ranked[:k]
        wanted *= 16


def first_of_each_group(ranked: I64, candidates: Candidates) -> I64:
    """Thin rows that are in order of merit to one for each group, if there are groups."""
    if candidates.groups is None:
        return ranked
    _, first = np.unique(candidates.groups[ranked], return_index=True)
    return ranked[np.sort(first)]

"""The second paper's two experiments: which frames are stored, and what is asked of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from haustra.arrays import F32, I64, U8
from haustra.errors import InvalidInputError
from haustra.features.field_of_view import find_field_of_view
from haustra_workers.datasets import read_colour
from haustra_workers.evaluation.close_ups import AREAS, cut
from haustra_workers.evaluation.groups import GroupedFiles, centre_crop


@dataclass(frozen=True, eq=False)
class Query:
    load: Callable[[], tuple[U8, F32 | None]]
    """The picture, and for a close-up its (4, 2) true outline in the relevant frame."""
    relevant: I64
    """Rows of the gallery; at least one."""


@dataclass(frozen=True, eq=False)
class Task:
    zoom: bool
    cutoffs: tuple[int, ...]
    """The paper's."""
    gallery: Sequence[Callable[[], U8]]
    queries: dict[str, list[Query]]
    """Sets of queries by title, each scored alone."""


def duplicates(grouped: GroupedFiles, crop: int | None, every: int) -> Task:
    """Each group's first frame is a query, and is left out of the gallery."""
    _, firsts, sizes = np.unique(grouped.groups, return_index=True, return_counts=True)
    firsts = firsts[sizes > 1]
    stored = np.delete(np.arange(len(grouped.files)), firsts)

    def load(number: int) -> tuple[U8, None]:
        return _read(grouped.files[number], crop), None

    queries = [
        Query(partial(load, first), np.flatnonzero(grouped.groups[stored] == grouped.groups[first]))
        for first in firsts[_asked(len(firsts), every)]
    ]
    gallery = [partial(_read, grouped.files[number], crop) for number in stored]
    return Task(False, (3, 10, 50, 500), gallery, {"near-duplicates": queries})


def close_ups(files: Sequence[Path], crop: int | None, every: int, altered: bool) -> Task:
    """All frames are stored. Where a close-up is cut depends only on its frame's number."""
    if len(files) < 2:
        raise InvalidInputError("Close-ups need a folder with two or more JPEG or PNG frames.")

    def load(number: int, area: float) -> tuple[U8, F32]:
        rgb, rng = _read(files[number], crop), np.random.default_rng([number, round(100 * area)])
        close_up = cut(rgb, find_field_of_view(rgb), area, rng, altered=altered)
        return close_up.rgb, close_up.outline

    queries = {
        f"close-ups of {area:.0%}": [
            Query(partial(load, number, area), np.array([number]))
            for number in _asked(len(files), every)
        ]
        for area in AREAS
    }
    return Task(True, (1, 5, 10, 50), [partial(_read, file, crop) for file in files], queries)


def _asked(count: int, every: int) -> range:
    if every > count:
        raise InvalidInputError(f"There are only {count} queries, so one in {every} is none.")
    return range(every - 1, count, every)


def _read(file: Path, crop: int | None) -> U8:
    return read_colour(file) if crop is None else centre_crop(read_colour(file), crop)

"""Folders of frames in which each frame belongs to a group of frames that should find it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from haustra.arrays import I32
from haustra.errors import InvalidInputError
from haustra_workers.datasets import colour_files
from haustra_workers.evaluation.group_table import read_group_table

T = TypeVar("T", bound=np.generic)

_UKBENCH = re.compile(r"ukbench(\d+)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class GroupedFiles:
    files: tuple[Path, ...]
    """In the order of their paths, with numbers in names read as numbers."""
    groups: I32
    """(len(files),) each file's group, numbered from 0 in order of first appearance."""

    def well_spaced(self, most: int) -> "GroupedFiles":
        """At most `most` frames of each group, evenly spread from its first to its last."""
        kept = np.zeros(len(self.files), np.bool_)
        for group in np.unique(self.groups):
            rows = np.flatnonzero(self.groups == group)
            places = np.linspace(0, len(rows) - 1, min(most, len(rows)))
            kept[rows[np.rint(places).astype(np.intp)]] = True
        return GroupedFiles(tuple(self.files[i] for i in np.flatnonzero(kept)), self.groups[kept])


def read_groups(folder: Path, table: Path | None = None) -> GroupedFiles:
    """Group a folder's frames by a CSV table, by UKBench's numbers, or else by sub-folder.

    The table is the one given, or the folder's own if it has one.
    """
    files = colour_files(folder)
    if not files:
        raise InvalidInputError(f"{folder} holds no JPEG or PNG frames.")
    if table := table or _own_table(folder):
        return _numbered(read_group_table(table, folder, files))
    numbers = {file: found[1] for file in files if (found := _UKBENCH.fullmatch(file.stem))}
    if len(numbers) == len(files):
        return _numbered({file: str(int(number) // 4) for file, number in numbers.items()})
    if loose := [file.name for file in files if file.parent == folder]:
        raise InvalidInputError(
            f"{loose[0]} in {folder} belongs to no group. Put each group in a sub-folder, or "
            "list the frames in a CSV file with the columns file and group."
        )
    return _numbered({file: file.relative_to(folder).parts[0] for file in files})


def centre_crop(image: NDArray[T], side: int) -> NDArray[T]:
    """The central side×side pixels. For ClinicDB, 200 leaves out each sequence's own border."""
    height, width = image.shape[:2]
    if side > min(height, width):
        raise InvalidInputError(f"A crop of {side} pixels does not fit a {width}×{height} frame.")
    top, left = (height - side) // 2, (width - side) // 2
    return np.ascontiguousarray(image[top : top + side, left : left + side])


def _own_table(folder: Path) -> Path | None:
    tables = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() == ".csv")
    if len(tables) > 1:
        raise InvalidInputError(f"{folder} holds several CSV files. Choose one with --groups.")
    return tables[0] if tables else None


def _numbered(names: Mapping[Path, str]) -> GroupedFiles:
    files = sorted(names, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(names[file], len(numbers)) for file in files]
    if len(numbers) < 2:
        raise InvalidInputError("The frames are all in one group, so no result could be wrong.")
    if len(numbers) == len(files):
        raise InvalidInputError("No two frames share a group, so no result could be right.")
    return GroupedFiles(tuple(files), np.array(groups, np.int32))

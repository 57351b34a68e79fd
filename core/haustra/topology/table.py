"""The index's columns: each shape, and the summaries that bound its distance from below."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haustra.arrays import F32, U8
from haustra.errors import InvalidInputError
from haustra.features.depth_lines import LINES
from haustra.features.disc import RINGS, SECTORS
from haustra.features.shape import Shape
from haustra.features.view import SIZE
from haustra.topology.kernels import COARSE, POOLED

Columns = Mapping[str, NDArray[Any]]

COLUMNS: dict[str, np.dtype[Any]] = {
    "lines": np.dtype((np.uint8, (LINES, SIZE))),
    "lines_coarse": np.dtype((np.uint8, (COARSE,))),
    "lines_totals": np.dtype((np.uint16, (LINES,))),
    "disc": np.dtype((np.uint8, (RINGS, SECTORS))),
    "disc_coarse": np.dtype((np.uint8, (COARSE,))),
    "disc_pooled": np.dtype((np.uint8, (POOLED,))),
}


def columns(shapes: Sequence[Shape]) -> dict[str, NDArray[Any]]:
    """The rows to append to each of COLUMNS. A row depends on its own shape alone."""
    lines = np.array([shape.lines for shape in shapes], np.uint8).reshape(-1, LINES, SIZE)
    discs = np.array([shape.disc for shape in shapes], np.uint8).reshape(-1, RINGS, SECTORS)
    return {
        "lines": lines,
        "lines_coarse": rounded(segment_means(lines)),
        "lines_totals": lines.sum(axis=2, dtype=np.uint16),
        "disc": discs,
        "disc_coarse": rounded(ring_quantiles(discs)),
        "disc_pooled": rounded(pooled(discs)),
    }


def segment_means(values: U8) -> F32:
    """(n, COARSE) means of equal runs of (n, a, b) values, exact since runs are 2ᵏ long."""
    length = values.shape[1] * values.shape[2] // COARSE
    return np.asarray(values.reshape(-1, COARSE, length).mean(axis=2, dtype=np.float32))


def pooled(discs: U8) -> F32:
    """(n, POOLED) means of two rings by two sectors."""
    cells = discs.astype(np.float32)
    pairs = cells[:, ::2] + cells[:, 1::2]
    return np.asarray((pairs[..., ::2] + pairs[..., 1::2]).reshape(-1, POOLED) / 4, np.float32)


def ring_quantiles(discs: U8) -> F32:
    """(n, COARSE) segment means of sorted rings. No turn brings rings closer than sorting does."""
    return segment_means(np.sort(discs, axis=2))


def rounded(means: F32) -> U8:
    return np.rint(means).astype(np.uint8)


def checked(stored: Columns, rows: int) -> Columns:
    """The first rows of our columns, as contiguous arrays that the kernels may read unchecked."""
    for name, dtype in COLUMNS.items():
        column = stored[name]
        if column.dtype != dtype.base or column.shape[1:] != dtype.shape or len(column) < rows:
            raise InvalidInputError(
                f"Column {name} should be {(rows, *dtype.shape)} {dtype.base}, "
                f"not {column.shape} {column.dtype}."
            )
    return {name: np.ascontiguousarray(stored[name][:rows]) for name in COLUMNS}

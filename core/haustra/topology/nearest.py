"""The exact k nearest rows of the index to a shape."""

from dataclasses import dataclass

import numpy as np

from haustra.arrays import F32, I64
from haustra.errors import InvalidInputError
from haustra.features.shape import Shape
from haustra.scan.top_k import Candidates, best
from haustra.topology.distance import POWERS, Distance
from haustra.topology.scans import LineScan, RollScan, Scan
from haustra.topology.table import Columns, checked

# The first block is measured in full. Later ones are larger, since the limit is tighter by then.
_FIRST_BLOCK, _LARGEST_BLOCK = 256, 131_072


@dataclass(frozen=True, eq=False)
class Neighbours:
    rows: I64
    """Nearest first. Ties go to the earlier row."""
    distances: F32
    angles: F32 | None
    """With roll: degrees, from −180 up to 180, to turn the query clockwise onto each result."""


def nearest(
    query: Shape,
    columns: Columns,
    candidates: Candidates,
    k: int,
    distance: Distance = Distance.MAE,
    roll: bool = False,
) -> Neighbours:
    """The k candidates nearest to `query`, exactly as a scan of every row would rank them."""
    if k < 1:
        raise InvalidInputError(f"k must be at least 1, not {k}.")
    if roll and distance not in POWERS:
        raise InvalidInputError(f"Roll works with {' and '.join(POWERS)}, not with {distance}.")
    columns = checked(columns, len(candidates.allowed))
    if not roll:
        return Neighbours(*_rank(LineScan(query.lines, columns, distance), candidates, k), None)
    scan = RollScan(query.disc, columns, POWERS[distance])
    rows, distances = _rank(scan, candidates, k)
    return Neighbours(rows, distances, scan.angles(rows))


def _rank(scan: Scan, candidates: Candidates, k: int) -> tuple[I64, F32]:
    """Walk the rows in order. Once k are held, only one nearer than the last of them matters."""
    rows, distances = np.empty(0, np.int64), np.empty(0, np.float32)
    start, limit = 0, np.inf
    while start < len(candidates.allowed):
        stop = min(start + min(start + _FIRST_BLOCK, _LARGEST_BLOCK), len(candidates.allowed))
        new_rows, new_distances = scan(candidates.allowed, range(start, stop), limit)
        start = stop
        if not (nearer := new_distances < limit).any():
            continue
        rows = np.concatenate([rows, new_rows[nearer]])
        distances = np.concatenate([distances, new_distances[nearer]])
        groups = None if candidates.groups is None else candidates.groups[rows]
        kept = best(-distances, Candidates(np.ones(len(rows), np.bool_), groups), k)
        rows, distances = rows[kept], distances[kept]
        if len(rows) == k:
            limit = float(distances[-1])
    return rows, distances

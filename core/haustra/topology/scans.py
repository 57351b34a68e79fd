"""How each distance narrows a block of rows to those that may lie within a limit.

A scan may keep too many rows but never too few, so its bounds set its speed and not its answer.
"""

from typing import Protocol

import numpy as np

from haustra.arrays import F32, I32, I64, U8, Bools
from haustra.features.depth_lines import LINES
from haustra.features.disc import RINGS, SECTORS, STEPS, TURNS, turned
from haustra.topology import jensen_shannon, kernels
from haustra.topology.distance import POWERS, Distance, distances_at, from_gaps
from haustra.topology.table import Columns, pooled, ring_quantiles, rounded, segment_means

# Above any sum over a row, with room to add one in 32 bits.
_NO_LIMIT = 2**30


class Scan(Protocol):
    def __call__(self, allowed: Bools, block: range, limit: float) -> tuple[I64, F32]:
        """Rows of the block, in order, among them all allowed ones nearer than `limit`.

        Each comes with its distance, or with any value from `limit` up if it is no nearer.
        """
        ...


class LineScan:
    """The four lines as they lie, under any distance."""

    def __init__(self, query_lines: U8, columns: Columns, distance: Distance) -> None:
        self._query, self._columns, self._distance = query_lines, columns, distance
        means = segment_means(query_lines[None])
        self._bound = _MeanBound(means[None], POWERS[distance]) if distance in POWERS else None

    def __call__(self, allowed: Bools, block: range, limit: float) -> tuple[I64, F32]:
        if self._bound:
            rows = self._bound.sift(self._columns["lines_coarse"], allowed, block, limit)
        else:
            rows = block.start + np.flatnonzero(allowed[block.start : block.stop])
        if self._distance == Distance.JENSEN_SHANNON:
            rows = self._narrow_by_divergence(rows, limit)
        return rows, distances_at(self._query, self._columns["lines"], rows, self._distance)

    def _narrow_by_divergence(self, rows: I64, limit: float) -> I64:
        totals = self._columns["lines_totals"]
        for name in ("lines_coarse", "lines"):
            means = self._columns[name].reshape(len(totals), -1)
            shares = jensen_shannon.shares(self._query, means.shape[1] // LINES)
            query = shares.ravel().astype(np.float32)
            rows = rows[jensen_shannon.lower_bounds(query, means, totals, rows) <= limit]
        return rows


class RollScan:
    """The disc, at whichever turn of the query brings it nearest, under MAE or RMSE."""

    def __init__(self, query_disc: U8, columns: Columns, power: int) -> None:
        turns = turned(query_disc)
        self._power = power
        self._probes = np.ascontiguousarray(turns.reshape(TURNS, RINGS * SECTORS))
        self._discs = columns["disc"].reshape(-1, RINGS * SECTORS)
        self._columns = columns
        # Turning by whole sectors only reorders a ring, so the first STEPS turns stand for all.
        self._any_turn = _MeanBound(ring_quantiles(turns[:STEPS])[None], power)
        self._each_sector = _MeanBound(pooled(turns).reshape(SECTORS, STEPS, -1), power)
        self._drift = self._greatest_drift()

    def __call__(self, allowed: Bools, block: range, limit: float) -> tuple[I64, F32]:
        rows = self._any_turn.sift(self._columns["disc_coarse"], allowed, block, limit)
        rows = self._each_sector.narrow(self._columns["disc_pooled"], rows, limit)
        samples, power = RINGS * SECTORS, self._power
        most = int(min(limit**power * samples / LINES, _NO_LIMIT))
        gaps = kernels.least_gaps(self._probes, self._drift, self._discs, rows, power, most)
        return rows, from_gaps(gaps, samples, power)

    def angles(self, rows: I64) -> F32:
        """Degrees, from −180 up to 180, by which the query turns clockwise to match each row."""
        turns = [self._gaps_to_turns(disc).argmin() for disc in self._discs[rows]]
        return np.asarray((np.array(turns) * (360 / TURNS) + 180) % 360 - 180, np.float32)

    def _gaps_to_turns(self, disc: U8) -> I32:
        return kernels.gaps(disc, self._probes, np.arange(TURNS), self._power)

    def _greatest_drift(self) -> I32:
        """For each n, a norm that two turns of the query at most n steps apart do not exceed."""
        gaps = [np.roll(self._gaps_to_turns(self._probes[step]), -step) for step in range(STEPS)]
        norms = np.ceil(np.max(gaps, axis=0) ** (1 / self._power))
        return np.asarray(np.maximum.accumulate(norms), np.int32)


class _MeanBound:
    """A lower bound on MAE or RMSE from rounded segment means.

    Averaging segments never raises a norm. Rounding moves each stored mean by at most a half, and
    the query's by a known amount, so by the triangle inequality it adds at most their two norms.
    """

    def __init__(self, query_means: F32, power: int) -> None:
        """`query_means` is (probes, variants, width): each probe stands for all its variants."""
        self._probes, self._power = np.ascontiguousarray(rounded(query_means.mean(axis=1))), power
        self._width: int = query_means.shape[2]
        errors = query_means.astype(np.float64) - self._probes[:, None]
        query_slack = float(np.linalg.norm(errors, power, axis=2).max())
        self._slack = query_slack + 0.5 * self._width ** (1 / power)

    def sift(self, table: U8, allowed: Bools, block: range, limit: float) -> I64:
        """The block's allowed rows that may be within the limit of the only probe."""
        (probe,), most = self._probes, self._greatest_gap(limit)
        return kernels.sift(probe, table, allowed, block.start, block.stop, self._power, most)

    def narrow(self, table: U8, rows: I64, limit: float) -> I64:
        """Those of the rows that may be within the limit of any probe."""
        most = self._greatest_gap(limit)
        return rows[kernels.near_any(self._probes, table, rows, self._power, most)]

    def _greatest_gap(self, limit: float) -> int:
        norm = limit * (self._width / LINES) ** (1 / self._power) + self._slack
        return int(min(norm**self._power + 1, _NO_LIMIT))

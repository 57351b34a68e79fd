"""How each distance narrows a block of rows to those that may lie within a limit.

A scan may keep too many rows but never too few, so its bounds set its speed and not its answer.
"""

from typing import Protocol

import numpy as np

from haustra.arrays import F32, I32, I64, U8, Bools
from haustra.features.depth_lines import LINES
from haustra.topology import jensen_shannon, kernels
from haustra.topology.disc import RINGS, SECTORS, STEPS, TURNS, turned
from haustra.topology.distance import POWERS, Distance, distances_at, from_gaps
from haustra.topology.table import Columns, ring_quantiles, rounded, segment_means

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
        self._coarse, self._fine = (
            _MeanBound(segment_means(query_lines[None], width), POWERS[distance])
            if distance in POWERS
            else None
            for width in (kernels.COARSE, kernels.FINE)
        )

    def __call__(self, allowed: Bools, block: range, limit: float) -> tuple[I64, F32]:
        if self._coarse and self._fine:
            rows = self._coarse.sift(self._columns["lines_coarse"], allowed, block, limit)
            rows = self._fine.narrow(self._columns["lines_fine"], rows, limit)
        else:
            rows = block.start + np.flatnonzero(allowed[block.start : block.stop])
        if self._distance == Distance.JENSEN_SHANNON:
            rows = self._narrow_by_divergence(rows, limit)
        return rows, distances_at(self._query, self._columns["lines"], rows, self._distance)

    def _narrow_by_divergence(self, rows: I64, limit: float) -> I64:
        totals = self._columns["lines_totals"]
        for name in ("lines_fine", "lines"):
            means = self._columns[name].reshape(len(totals), LINES, -1)
            query = jensen_shannon.shares(self._query, means.shape[2]).astype(np.float32)
            rows = rows[jensen_shannon.lower_bounds(query, means, totals, rows) <= limit]
        return rows


class RollScan:
    """The disc, at whichever turn of the query brings it nearest, under MAE or RMSE."""

    def __init__(self, query_disc: U8, columns: Columns, power: int) -> None:
        turns = turned(query_disc)
        self._power = power
        self._probes = np.ascontiguousarray(turns.reshape(TURNS, RINGS * SECTORS))
        self._discs = columns["disc"].reshape(-1, RINGS * SECTORS)
        self._quantiles = columns["disc_coarse"]
        # Turning by whole sectors only reorders a ring, so the first STEPS turns stand for all.
        self._bound = _MeanBound(ring_quantiles(turns[:STEPS]), power)
        self._drift = self._greatest_drift()

    def __call__(self, allowed: Bools, block: range, limit: float) -> tuple[I64, F32]:
        rows = self._bound.sift(self._quantiles, allowed, block, limit)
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
        """`query_means` is (variants, width), and the bound holds for every variant."""
        self._probe, self._power = rounded(query_means.mean(axis=0)), power
        errors = query_means.astype(np.float64) - self._probe
        query_slack = float(np.linalg.norm(errors, power, axis=1).max())
        self._slack = query_slack + 0.5 * self._probe.size ** (1 / power)

    def sift(self, table: U8, allowed: Bools, block: range, limit: float) -> I64:
        most = self._greatest_gap(limit)
        return kernels.sift(self._probe, table, allowed, block.start, block.stop, self._power, most)

    def narrow(self, table: U8, rows: I64, limit: float) -> I64:
        gaps = kernels.gaps(self._probe, table, rows, self._power)
        return rows[gaps <= self._greatest_gap(limit)]

    def _greatest_gap(self, limit: float) -> int:
        norm = limit * (self._probe.size / LINES) ** (1 / self._power) + self._slack
        return int(min(norm**self._power + 1, _NO_LIMIT))

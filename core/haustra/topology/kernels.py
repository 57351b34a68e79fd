"""The loops over rows. A table is C-contiguous (rows, width) uint8, and a probe is one such row.

A gap is a sum of absolute (power 1) or squared (power 2) differences. Where no other width is
named, it is a multiple of SIZE.
"""

import numpy as np
from numba import njit

from haustra.arrays import I32, I64, U8, Bools
from haustra.features.view import SIZE
from haustra.scan.simd import gap, prefetch

COARSE = 32
"""The width of a table that is read in full: one AVX2 register."""
POOLED = 64
"""The width of a table that is compared with many probes: one cache line."""

_CACHE_LINE = 64
_BYTES_AHEAD = 2048


@njit(cache=True, nogil=True)
def sift(
    probe: U8, table: U8, allowed: Bools, start: int, stop: int, power: int, limit: int
) -> I64:
    """The allowed rows from start to stop of a COARSE table whose gap is at most `limit`."""
    kept = np.empty(stop - start, np.int64)
    # Unsigned indices spare Numba's test for negative ones.
    count = np.uint64(0)
    for row in range(start, stop):
        if power == 1:
            total = gap(probe, 0, table, row * COARSE, COARSE, 1, 0)
        else:
            total = gap(probe, 0, table, row * COARSE, COARSE, 2, 0)
        # Always writing, and then counting or not, leaves no branch to mispredict.
        kept[count] = row
        count += np.uint64((total <= limit) & allowed[np.uint64(row)])
    return kept[:count]


@njit(cache=True, nogil=True)
def near_any(probes: U8, table: U8, rows: I64, power: int, limit: int) -> Bools:
    """Whether each row of a POOLED table has a gap of at most `limit` to one of the probes."""
    near = np.zeros(len(rows), np.bool_)
    for i, row in enumerate(rows):
        _fetch_ahead(table, rows, i)
        for probe in range(len(probes)):
            if power == 1:
                total = gap(probes, probe * POOLED, table, row * POOLED, POOLED, 1, 0)
            else:
                total = gap(probes, probe * POOLED, table, row * POOLED, POOLED, 2, 0)
            if total <= limit:
                near[i] = True
                break
    return near


@njit(cache=True, nogil=True)
def gaps(probe: U8, table: U8, rows: I64, power: int) -> I32:
    """Each row's gap to the probe."""
    totals = np.empty(len(rows), np.int32)
    for i, row in enumerate(rows):
        _fetch_ahead(table, rows, i)
        totals[i] = _row_gap(probe, 0, table, row, power)
    return totals


@njit(cache=True, nogil=True)
def derivative_gaps(probe: U8, table: U8, rows: I64, order: int) -> I32:
    """Each row's sum of absolute differences of first or second derivatives, line by line."""
    width = table.shape[1]
    totals = np.zeros(len(rows), np.int32)
    for i, row in enumerate(rows):
        _fetch_ahead(table, rows, i)
        for line in range(0, width, SIZE):
            if order == 1:
                totals[i] += gap(probe, line, table, row * width + line, SIZE, 1, 1)
            else:
                totals[i] += gap(probe, line, table, row * width + line, SIZE, 1, 2)
    return totals


@njit(cache=True, nogil=True)
def least_gaps(probes: U8, drift: I32, table: U8, rows: I64, power: int, limit: int) -> I32:
    """Each row's least gap to any of the probes, or limit + 1 if that is less.

    Probes n places apart differ by a norm of at most drift[n], which never falls as n grows.
    By the triangle inequality, one probe that is far from a row rules out those that follow it.
    """
    strides = np.searchsorted(drift, np.arange(drift[-1] + 1), side="right")
    totals = np.empty(len(rows), np.int32)
    for i, row in enumerate(rows):
        _fetch_ahead(table, rows, i)
        least, turn = limit + 1, 0
        while turn < len(probes):
            total = _row_gap(probes, turn, table, row, power)
            least = min(least, total)
            margin = total - least if power == 1 else int(np.sqrt(total) - np.sqrt(least))
            turn += strides[min(margin, len(strides) - 1)]
        totals[i] = least
    return totals


@njit(cache=True, nogil=True, inline="always")
def _row_gap(probes: U8, probe: int, table: U8, row: int, power: int) -> int:
    width = table.shape[1]
    total = 0
    for at in range(0, width, SIZE):
        if power == 1:
            total += gap(probes, probe * width + at, table, row * width + at, SIZE, 1, 0)
        else:
            total += gap(probes, probe * width + at, table, row * width + at, SIZE, 2, 0)
    return total


@njit(cache=True, nogil=True, inline="always")
def _fetch_ahead(table: U8, rows: I64, i: int) -> None:
    """Rows that survive a bound are scattered, so the processor cannot guess the next."""
    width = table.shape[1]
    coming = rows[min(i + _BYTES_AHEAD // width, len(rows) - 1)]
    for at in range(0, width, _CACHE_LINE):
        prefetch(table, coming * width + at)

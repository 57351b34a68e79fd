"""Features against this host's index."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from haustra.archive import Archive
from haustra.arrays import I64
from haustra.catalog import change_log
from haustra.db.schema import features
from haustra.index.rows import Standing, read_rows
from haustra.index.table import Columns
from haustra.jobs import feature_versions
from haustra.ops.verify.problems import Fault, Report

_AT_ONCE = 500


def check_index(archive: Archive, report: Report, *, quick: bool) -> None:
    """Each frame must be there once. Unless `quick`, its row is also made anew and compared."""
    with archive.database.read() as connection:
        current = feature_versions.all_versions(connection)
    for version in current:
        with archive.database.read() as connection:
            start = change_log.latest(connection, version.id)
        columns = archive.index.columns(version.id)
        with archive.database.read() as connection:
            ours = sa.select(features.c.id).filter_by(version_id=version.id)
            stored = np.fromiter(connection.scalars(ours), np.int64)
        rows = np.flatnonzero(columns["standing"] != Standing.DELETED.value)
        ids = columns["feature"][rows]
        listed, times = np.unique(ids, return_counts=True)
        wrong = {*np.setxor1d(stored, listed).tolist(), *listed[times > 1].tolist()}
        for first in range(0, 0 if quick else len(rows), _AT_ONCE):
            some = slice(first, first + _AT_ONCE)
            wrong.update(_differing(archive, columns, rows[some], ids[some].tolist()))

        # Whatever has changed during the check is in the log, unless its whole version has gone.
        with archive.database.read() as connection:
            changed, _ = change_log.after(connection, version.id, start, None)
            gone = version.id not in [each.id for each in feature_versions.all_versions(connection)]
        if version.state is feature_versions.VersionState.SERVING:
            report.frames = len(stored)
        if not gone:
            report.note(Fault.INDEX, *(f"feature {id_}" for id_ in sorted(wrong - {*changed, 0})))


def _differing(archive: Archive, columns: Columns, rows: I64, ids: Sequence[int]) -> list[int]:
    with archive.database.read() as connection:
        if not (fresh := read_rows(connection, ids)):
            return []
    rows = rows[np.isin(ids, fresh["feature"])]
    same = np.ones(len(rows), np.bool_)
    for name, column in columns.items():
        kept = column[rows]
        made = np.asarray(fresh[name], kept.dtype).reshape(kept.shape)
        equal = np.isclose(kept, made, 1e-3) if kept.dtype.kind == "f" else kept == made
        same &= equal.reshape(len(rows), -1).all(axis=1)
    differing: list[int] = fresh["feature"][~same].tolist()
    return differing

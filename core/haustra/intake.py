"""Taking an object into the archive: its file, its rows and its jobs."""

from collections.abc import Callable
from dataclasses import asdict
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from haustra import changes, ledger, versions
from haustra.archive import Archive
from haustra.database import Lock, Now, fill_blanks
from haustra.files import Spool
from haustra.patients import fold_name, resolve_patient
from haustra.records import Header
from haustra.schema import features, instances, series, studies


class Outcome(StrEnum):
    STORED = "stored"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"
    """Stored, and flagged: an earlier instance has the same UID and other content."""


def admit(
    archive: Archive,
    spool: Spool,
    sha256: str,
    header: Header,
    *,
    source: str,
    priority: ledger.Priority,
    same_content: Callable[[Path, Path], bool],
) -> Outcome:
    """Store a finished spool. On return its file and its rows are durable."""
    named = sa.select(instances.c.sha256, instances.c.id).filter_by(uid=header.instance.uid)

    @cache
    def repeats(other: str) -> bool:
        return other == sha256 or same_content(spool.path, archive.files.path(other))

    # Comparing large files takes long, so it is done before the lock wherever it can be.
    with archive.database.read() as connection:
        known = connection.scalars(named).all()
    any(map(repeats, known))

    with archive.database.write(Lock.CATALOGUE) as connection:
        namesakes = dict(connection.execute(named).all())
        if sha256 in namesakes:  # A resend mends a lost or damaged file.
            archive.files.keep(spool, sha256)
            ledger.retry_failed(connection, namesakes[sha256])
        if any(map(repeats, namesakes)):
            return Outcome.DUPLICATE

        archive.files.keep(spool, sha256)
        row = asdict(header.instance) | {
            "series_id": _resolve_series(connection, header),
            "sha256": sha256,
            "size": spool.size,
            "conflict": bool(namesakes),
            "source": source,
        }
        insert = instances.insert().values(received_at=Now()).returning(instances.c.id)
        instance_id = connection.execute(insert, row).scalar_one()
        if header.instance.indexable:
            ledger.queue_instance(connection, instance_id, priority)
    archive.waker.wake()
    return Outcome.CONFLICT if namesakes else Outcome.STORED


def _resolve_series(connection: sa.Connection, header: Header) -> int:
    patient_id = resolve_patient(connection, header.patient, header.study.uid)
    study = asdict(header.study) | {"folded_referrer": fold_name(header.study.referrer)}
    study_id, learnt = _find_or_add(connection, studies.c.patient_id, patient_id, study)
    series_id, more = _find_or_add(connection, series.c.study_id, study_id, asdict(header.series))
    if learnt or more:  # The index holds dates and devices.
        of_exam = sa.select(features.c.id).select_from(features.join(instances).join(series))
        of_exam = of_exam.where(series.c.study_id == study_id)
        for version in versions.all_versions(connection):
            ids = connection.scalars(of_exam.where(features.c.version_id == version.id)).all()
            changes.record(connection, version.id, sorted(ids))
    return series_id


def _find_or_add(
    connection: sa.Connection, parent: sa.Column[int], parent_id: int, values: dict[str, Any]
) -> tuple[int, bool]:
    """A row's id, and whether `values` filled in something that earlier objects left blank."""
    table = parent.table
    found = connection.execute(
        sa.select(table).where(parent == parent_id, table.c.uid == values["uid"])
    ).first()
    if found is None:
        insert = table.insert().returning(table.c.id)
        return connection.execute(insert, values | {parent.name: parent_id}).scalar_one(), False
    return found.id, fill_blanks(connection, table, found, values)

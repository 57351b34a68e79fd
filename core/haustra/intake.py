"""Taking an object into the archive: its file, its rows and its jobs."""

from collections.abc import Callable
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from haustra import ledger
from haustra.archive import Archive
from haustra.database import Lock, Now
from haustra.files import Spool
from haustra.patients import fold_name, resolve_patient
from haustra.records import Header
from haustra.schema import instances, series, studies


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
    with archive.database.write(Lock.CATALOGUE) as connection:
        namesakes = connection.scalars(
            sa.select(instances.c.sha256).where(instances.c.uid == header.instance.uid)
        ).all()
        if sha256 in namesakes:
            archive.files.keep(spool, sha256)  # A resend mends a lost or damaged file.
            return Outcome.DUPLICATE
        if any(same_content(spool.path, archive.files.path(other)) for other in namesakes):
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
    study_id = _find_or_add(connection, studies.c.patient_id, patient_id, study)
    return _find_or_add(connection, series.c.study_id, study_id, asdict(header.series))


def _find_or_add(
    connection: sa.Connection, parent: sa.Column[int], parent_id: int, values: dict[str, Any]
) -> int:
    table = parent.table
    found = connection.scalar(
        sa.select(table.c.id).where(parent == parent_id, table.c.uid == values["uid"])
    )
    if found is None:
        insert = table.insert().returning(table.c.id)
        found = connection.execute(insert, values | {parent.name: parent_id}).scalar_one()
    return int(found)

"""The retention policy: deleting whole studies, oldest first, by age or by the archive's size."""

import logging
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit.audit_log import Actor
from haustra.batching import batches, in_turns
from haustra.db.engine import Now, Selection
from haustra.db.schema import instances, lesions, rejection_notes, series, studies, withheld
from haustra.lifecycle import purge
from haustra.lifecycle.deletion import forget, rearranging
from haustra.settings import Settings

log = logging.getLogger(__name__)

_DAY = 86400
_AT_ONCE = 200
_EARLIEST = date(1990, 1, 1)
"""Before it lie placeholders such as 1900, and the years at which a reset clock starts."""


@dataclass(frozen=True)
class StoredStudy:
    """All that is held under one patient and Study Instance UID, rejected objects included."""

    patient_key: int
    study_instance_uid: str
    day: date
    """The study's date. Where that is missing or cannot be right, the day of its last arrival."""
    objects: int
    size: int
    last_arrival: float
    has_lesions: bool


@dataclass(frozen=True)
class Plan:
    exams: list[StoredStudy]
    """Those to delete, oldest first."""
    spared: int
    """Exams that would go too, but have lesions or have only just arrived."""
    size_after: int


def is_set(settings: Settings) -> bool:
    return bool(settings.retention_days or settings.retention_gb)


def plan(connection: sa.Connection, settings: Settings) -> Plan:
    now = connection.execute(sa.select(Now())).scalar_one()
    stored = sorted(_studies(connection), key=lambda study: (study.day, study.last_arrival))
    size = sum(study.size for study in stored)
    oldest_kept = (
        _day_of(now) - timedelta(settings.retention_days) if settings.retention_days else None
    )
    due, spared = [], 0
    for study in stored:
        too_big = settings.retention_gb and size > settings.retention_gb * 1e9
        if not (too_big or (oldest_kept and study.day < oldest_kept)):
            break
        new = now - study.last_arrival < settings.retention_grace_days * _DAY
        if new or (study.has_lesions and settings.retention_keeps_lesions):
            spared += 1
        else:
            due.append(study)
            size -= study.size
    return Plan(due, spared, size)


def apply(archive: Archive, who: Actor, stored: list[StoredStudy]) -> int:
    """Delete the planned studies that have not changed since, and count them."""
    deleted = 0
    for some in batches(stored, _AT_ONCE):
        for study in in_turns(some):
            key = study.patient_key, study.study_instance_uid
            with rearranging(archive.database) as connection:
                if _studies(connection, key) == [study]:
                    forget(connection, who, *key, "an exam, by the retention policy")
                    deleted += 1
        purge.finish(archive)
        log.info("The retention policy has deleted %d of %d exams", deleted, len(stored))
    return deleted


def _studies(connection: sa.Connection, only: tuple[int, str] | None = None) -> list[StoredStudy]:
    def part(*columns: sa.ColumnElement[Any]) -> Selection:
        named = zip(columns, ("patient", "uid", "size", "at"), strict=True)
        chosen = (columns[0] == only[0], columns[1] == only[1]) if only else ()
        return sa.select(*(column.label(name) for column, name in named)).where(*chosen)

    notes = rejection_notes.c
    files = sa.union_all(
        part(*studies.c["patient_id", "uid"], *instances.c["size", "received_at"]).select_from(
            instances.join(series).join(studies)
        ),
        part(notes.patient_id, *withheld.c["study_uid", "size"], notes.received_at).select_from(
            withheld.join(rejection_notes)
        ),
        part(*notes["patient_id", "study_uid", "size", "received_at"]),
    ).subquery()
    totals = sa.select(
        *files.c["patient", "uid"],
        sa.func.count(),
        sa.func.sum(files.c.size),
        sa.func.max(files.c.at),
    )
    grouped = totals.group_by(*files.c["patient", "uid"]).subquery()
    own = (studies.c.patient_id == grouped.c.patient) & (studies.c.uid == grouped.c.uid)
    marked = sa.exists().where(lesions.c.study_id == studies.c.id)
    wanted: Selection = sa.select(grouped, studies.c.date, marked).outerjoin(studies, own)
    return [
        StoredStudy(patient, uid, _study_day(said, at), count, int(size), at, bool(has_lesions))
        for patient, uid, count, size, at, said, has_lesions in connection.execute(wanted)
    ]


def _study_day(said: str | None, last_arrival: float) -> date:
    arrived = _day_of(last_arrival)
    try:
        day = date.fromisoformat(said or "")
    except ValueError:
        return arrived
    return day if _EARLIEST <= day <= arrived else arrived


def _day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment, UTC).date()

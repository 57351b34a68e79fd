"""Studies that are fetched from a peer: what is here already, and telling them from live ones."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.audit import audit_log
from haustra.catalog import patient_aliases
from haustra.catalog.headers import Patient
from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import (
    audit_events,
    audit_exams,
    fetches,
    instances,
    rejection_notes,
    rejections,
    series,
    studies,
)
from haustra.db.schema import errands as errand_rows
from haustra.lifecycle.iocm.applying import STANDING
from haustra.pacs import outbox

_AWAITED_SECONDS = 86400
"""Some archives answer a C-MOVE at once, and send when their queue or their tapes allow."""

AWAITED = sa.exists().where(
    fetches.c.study_uid == sa.bindparam("study_uid"), fetches.c.until > Now()
)
"""For intake. What a C-MOVE brings comes in as a tower's images do, but is backfill."""

_ASKED = sa.exists().where(
    errand_rows.c.study_id == series.c.study_id, errand_rows.c.kind == outbox.Kind.PRIORS.value
)
_UNASKED_STUDY = (
    sa.select(series.c.study_id)
    .join(instances)
    .where(instances.c.id == sa.bindparam("instance_id"), ~_ASKED)
)


@dataclass(frozen=True)
class Held:
    """An object that need not be fetched."""

    series_uid: str = ""
    """Not kept of a rejection note, nor of what it rejects."""
    size: int = 0
    source: str = ""


def held_objects(
    database: Database, study_uid: str, owners: Collection[Patient]
) -> dict[str, Held]:
    """By SOP Instance UID: those that are stored, rejection notes, and what those reject.

    `owners` are those under whom the peer files the study. What is here under anyone else is not
    the peer's copy, whatever its UIDs, and does not count.
    """
    stored = sa.select(instances.c.uid, series.c.uid, *instances.c["size", "source"])
    stored = stored.select_from(instances.join(series).join(studies))
    notes = sa.select(rejection_notes.c.uid).filter_by(study_uid=study_uid)
    rejected = sa.select(rejections.c.uid).filter_by(study_uid=study_uid)
    rejected = rejected.join(rejection_notes).where(STANDING)
    with database.read() as connection:
        keys = [key for owner in owners for key in _known_as(connection, study_uid, owner)]
        rejected = rejected.where(rejection_notes.c.patient_id.in_(keys))
        held = dict.fromkeys(connection.scalars(notes.union(rejected)), Held())
        theirs = stored.where(studies.c.uid == study_uid, studies.c.patient_id.in_(keys))
        for uid, series_uid, size, source in connection.execute(theirs):
            held[uid] = Held(series_uid, size, source)
    return held


def is_filed_under(database: Database, study_uid: str, owner: Patient) -> bool:
    """Whether something of the study is here under the patient whom a peer names."""
    with database.read() as connection:
        return bool(_known_as(connection, study_uid, owner))


def _known_as(connection: sa.Connection, study_uid: str, owner: Patient) -> list[int]:
    """The patients who have the study here, or a note on it, and who are or once were `owner`."""
    having = sa.union(
        sa.select(studies.c.patient_id).filter_by(uid=study_uid),
        sa.select(rejection_notes.c.patient_id).filter_by(study_uid=study_uid),
        sa.select(rejection_notes.c.patient_id)
        .join(rejections)
        .where(rejections.c.study_uid == study_uid),
    )
    return [
        key
        for key in connection.scalars(having).all()
        # A peer that gives no ID says nothing against anyone.
        if not owner.identifier or patient_aliases.names(connection, owner, key, study_uid)
    ]


def was_deleted(database: Database, study_uid: str) -> bool:
    """Whether the study, or a part of it, was ever deleted here. Only the audit trail knows."""
    deletions = sa.exists().where(
        audit_exams.c.study_uid == study_uid,
        audit_events.c.id == audit_exams.c.event_id,
        audit_events.c.action == audit_log.Action.DELETE.value,
    )
    with database.read() as connection:
        return bool(connection.scalar(sa.select(deletions)))


def expect(database: Database, study_uid: str, who: audit_log.Actor, peer: str) -> None:
    """Say that a study is about to be asked for, so that no listener takes it for a live one."""
    with database.write(Lock.CATALOGUE) as connection:
        stale = (fetches.c.study_uid == study_uid) | (fetches.c.until < Now())
        connection.execute(fetches.delete().where(stale))
        connection.execute(
            fetches.insert().values(study_uid=study_uid, until=Now() + _AWAITED_SECONDS)
        )
        audit_log.record_in(connection, who, audit_log.Action.PULL, [study_uid], f"from {peer}")


def ask_for_priors(connection: sa.Connection, peer: str, instance_id: int) -> None:
    """For intake, with each live image. Only a study's first adds an errand."""
    if study_id := connection.scalar(_UNASKED_STUDY, {"instance_id": instance_id}):
        kind = outbox.Kind.PRIORS
        outbox.add(connection, kind, peer, str(study_id), asked_by="Haustra", study_id=study_id)


def arrived(database: Database, study_uid: str) -> None:
    with database.write() as connection:
        connection.execute(fetches.delete().where(fetches.c.study_uid == study_uid))

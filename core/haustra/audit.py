"""The audit trail: who opened which exam, and when. Events are only ever added."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

import sqlalchemy as sa

from haustra.accounts import Principal
from haustra.database import Database, Now
from haustra.schema import audit_events

SITTING_SECONDS = 15 * 60


class Action(StrEnum):
    OPEN_CASE = "open-case"
    """From a result that named no one, to that patient's exam."""
    VIEW_EXAM = "view-exam"
    READ_AUDIT = "read-audit"


@dataclass(frozen=True)
class Event:
    id: int
    at: datetime
    actor: str
    role: str
    action: Action
    study_instance_uid: str
    """The exam that was opened or viewed."""
    from_study_instance_uid: str
    """The exam whose results led to it."""


def record(
    database: Database, who: Principal, action: Action, study_uid: str = "", from_uid: str = ""
) -> None:
    """Add an event, durably. Call it before the data is shown."""
    row = {"actor": who.name, "role": who.role, "action": action}
    row |= {"study_uid": study_uid, "from_study_uid": from_uid}
    with database.write() as connection:
        connection.execute(audit_events.insert().values(at=Now()), row)


def record_sitting(database: Database, who: Principal, action: Action, study_uid: str = "") -> None:
    """Record a kind of reading that takes many requests, once in `SITTING_SECONDS`."""
    recent = sa.exists().where(
        audit_events.c.actor == who.name,
        audit_events.c.at > Now() - SITTING_SECONDS,
        audit_events.c.role == who.role.value,
        audit_events.c.action == action.value,
        audit_events.c.study_uid == study_uid,
    )
    with database.read() as connection:
        if connection.scalar(sa.select(recent)):
            return
    record(database, who, action, study_uid)


def read(
    database: Database, who: Principal, *, action: Action | None = None, limit: int, offset: int = 0
) -> list[Event]:
    """Events, newest first. Reading them is itself recorded."""
    record_sitting(database, who, Action.READ_AUDIT)
    wanted = sa.select(audit_events).order_by(audit_events.c.id.desc()).limit(limit).offset(offset)
    if action:
        wanted = wanted.where(audit_events.c.action == action.value)
    with database.read() as connection:
        return [
            Event(id_, datetime.fromtimestamp(at, UTC), actor, role, Action(done), *exams)
            for id_, at, actor, role, done, *exams in connection.execute(wanted)
        ]

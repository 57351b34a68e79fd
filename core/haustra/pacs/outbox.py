"""Errands: what is to be asked of a peer or told to it, kept as rows until it is done."""

import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from haustra.db.deadlines import has_passed
from haustra.db.engine import Database, Now
from haustra.db.schema import errands, studies
from haustra.errors import NotFoundError

LONGEST_PAUSE = 900
MAX_ATTEMPTS = 300
"""With the pauses between them, about three days: a PACS may be down for a weekend."""
_KEPT_SECONDS = 30 * 86400


class Kind(StrEnum):
    PRIORS = "priors"
    DEPTH_MAP = "depth-map"
    CONFIRMED_PRIORS = "confirmed-priors"
    COMMITMENT = "commitment"


class State(StrEnum):
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Errand:
    id: int
    kind: Kind
    peer: str
    state: State
    remark: str
    """What came of it, or why the last attempt failed."""
    attempts: int
    asked_by: str
    asked_at: datetime
    exam_id: int | None
    study_instance_uid: str | None


@dataclass(frozen=True)
class Claim:
    """An errand that this process holds under a lease."""

    errand: Errand
    lease: str
    instance_id: int | None
    details: dict[str, Any]

    @property
    def lane(self) -> tuple[str, str]:
        return self.errand.kind.value, self.errand.peer


_IDENTITY = ["kind", "peer", "key"]
_AFRESH = {"state": State.WAITING.value, "due_at": Now(), "attempts": 0, "remark": ""}
_SHOWN = sa.select(
    *errands.c["id", "kind", "peer", "state", "remark", "attempts", "actor", "asked_at"],
    errands.c.study_id,
    studies.c.uid,
).outerjoin(studies)


def add(
    connection: sa.Connection,
    kind: Kind,
    peer: str,
    key: str,
    *,
    asked_by: str,
    study_id: int | None = None,
    instance_id: int | None = None,
    details: Mapping[str, Any] | None = None,
) -> int:
    """Add an errand, and return its id.

    One with the same kind, peer and key is due anew instead, and a process that holds it loses
    its lease.
    """
    asked = _AFRESH | {"actor": asked_by, "asked_at": Now(), "lease": None}
    subject = {
        "study_id": study_id,
        "instance_id": instance_id,
        "details": json.dumps(details or {}),
    }
    dialect: Any = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert = dialect.insert(errands).values(kind=kind.value, peer=peer, key=key, **asked, **subject)
    insert = insert.on_conflict_do_update(index_elements=_IDENTITY, set_=asked)
    return int(connection.execute(insert.returning(errands.c.id)).scalar_one())


def claim(
    database: Database, busy: Collection[tuple[str, str]], seconds: float, only: int | None = None
) -> Claim | None:
    """Lease the errand that has been due longest, among those whose kind and peer are not busy."""
    longest_wait = sa.case(
        (errands.c.lease.is_not(None), seconds), (errands.c.attempts > 0, LONGEST_PAUSE), else_=0
    )
    due = sa.select(errands.c.id).where(
        errands.c.state == State.WAITING.value,
        has_passed(errands.c.due_at, longest_wait),
        *((errands.c.kind != kind) | (errands.c.peer != peer) for kind, peer in busy),
    )
    if only is not None:
        due = due.where(errands.c.id == only)
    due = due.order_by(errands.c.due_at, errands.c.id).limit(1)
    # An idle process looks often, and must not take the write lock to do so.
    with database.read() as connection:
        if connection.scalar(due) is None:
            return None
    lease = secrets.token_hex(16)
    with database.write() as connection:
        if (errand_id := connection.scalar(due.with_for_update(skip_locked=True))) is None:
            return None
        take = errands.update().where(errands.c.id == errand_id)
        take = take.values(lease=lease, due_at=Now() + seconds, attempts=errands.c.attempts + 1)
        row = connection.execute(take.returning(*errands.c["instance_id", "details"])).one()
        return Claim(find(connection, errand_id), lease, row.instance_id, json.loads(row.details))


def renew(database: Database, held: Claim, seconds: float) -> None:
    _change(database, held, due_at=Now() + seconds)


def remember(database: Database, held: Claim, details: Mapping[str, Any]) -> bool:
    """Keep details for later attempts. False if the lease has passed to another."""
    return _change(database, held, details=json.dumps(details))


def end(database: Database, held: Claim, state: State, remark: str) -> None:
    _change(database, held, state=state.value, remark=remark, lease=None)


def postpone(database: Database, held: Claim, remark: str) -> None:
    """Try again after a pause that doubles each time, or give up after `MAX_ATTEMPTS`."""
    if (attempts := held.errand.attempts) >= MAX_ATTEMPTS:
        end(database, held, State.FAILED, remark)
    else:
        pause = min(2**attempts, LONGEST_PAUSE)
        _change(database, held, due_at=Now() + pause, remark=remark, lease=None)


def _change(database: Database, held: Claim, **values: Any) -> bool:
    ours = errands.update().filter_by(id=held.errand.id, lease=held.lease)
    with database.write() as connection:
        return bool(connection.execute(ours.values(values)).rowcount)


def retry(connection: sa.Connection) -> int:
    """Make due now each errand that has failed or pauses after an attempt. Returns how many."""
    stuck = errands.update().where(errands.c.state != State.DONE.value, errands.c.lease.is_(None))
    return connection.execute(stuck.values(_AFRESH)).rowcount


def sweep(database: Database) -> None:
    """Forget old errands that belong to no study. The others go with their study."""
    old = errands.c.study_id.is_(None), errands.c.asked_at < Now() - _KEPT_SECONDS
    with database.write() as connection:
        connection.execute(errands.delete().where(errands.c.state != State.WAITING.value, *old))


def find(connection: sa.Connection, errand_id: int) -> Errand:
    if row := connection.execute(_SHOWN.where(errands.c.id == errand_id)).first():
        return _errand(row)
    raise NotFoundError("There is no such errand")


def list_errands(
    connection: sa.Connection,
    *conditions: sa.ColumnElement[bool],
    state: State | None = None,
    limit: int,
    offset: int = 0,
) -> list[Errand]:
    """The last asked first. `conditions` are on the table of errands."""
    wanted = _SHOWN.where(*conditions)
    if state:
        wanted = wanted.where(errands.c.state == state.value)
    wanted = wanted.order_by(errands.c.asked_at.desc(), errands.c.id.desc())
    return [_errand(row) for row in connection.execute(wanted.limit(limit).offset(offset))]


def _errand(row: sa.Row[*tuple[Any, ...]]) -> Errand:
    return Errand(
        id=row.id,
        kind=Kind(row.kind),
        peer=row.peer,
        state=State(row.state),
        remark=row.remark,
        attempts=row.attempts,
        asked_by=row.actor,
        asked_at=datetime.fromtimestamp(row.asked_at, UTC),
        exam_id=row.study_id,
        study_instance_uid=row.uid,
    )

"""Which workers are alive, by their heartbeats."""

from dataclasses import dataclass

import sqlalchemy as sa

from haustra.database import Now
from haustra.schema import workers

BEAT_SECONDS = 2.0
_SILENT_SECONDS = 4 * BEAT_SECONDS


@dataclass(frozen=True)
class WorkerState:
    name: str
    device: str
    error: str | None
    """Why it cannot load the serving model."""
    reindex_error: str | None
    """Why it cannot load the model of the version being built."""


def beat(connection: sa.Connection, state: WorkerState) -> None:
    gone = (workers.c.name == state.name) | (workers.c.seen_at < Now() - _SILENT_SECONDS)
    connection.execute(workers.delete().where(gone))
    connection.execute(workers.insert().values(seen_at=Now(), **vars(state)))


def leave(connection: sa.Connection, name: str) -> None:
    connection.execute(workers.delete().where(workers.c.name == name))


def alive(connection: sa.Connection) -> list[WorkerState]:
    recent = sa.select(workers).where(workers.c.seen_at >= Now() - _SILENT_SECONDS)
    rows = connection.execute(recent.order_by(workers.c.name))
    return [WorkerState(row.name, row.device, row.error, row.reindex_error) for row in rows]

"""Which workers are alive, by their heartbeats."""

from dataclasses import dataclass

import sqlalchemy as sa

from haustra.db.engine import Now
from haustra.db.schema import workers
from haustra.errors import UnavailableError

BEAT_SECONDS = 2.0
_SILENT_SECONDS = 4 * BEAT_SECONDS
_HEARD_LATELY = workers.c.seen_at.between(Now() - _SILENT_SECONDS, Now() + _SILENT_SECONDS)
"""A heartbeat in the future came before the clock was put back, and is no sign of life."""


@dataclass(frozen=True)
class WorkerState:
    name: str
    device: str
    error: str | None
    """Why it cannot load the serving model."""
    reindex_error: str | None
    """Why it cannot load the model of the version being built."""


def beat(connection: sa.Connection, state: WorkerState) -> None:
    gone = (workers.c.name == state.name) | ~_HEARD_LATELY
    connection.execute(workers.delete().where(gone))
    connection.execute(workers.insert().values(seen_at=Now(), **vars(state)))


def leave(connection: sa.Connection, name: str) -> None:
    connection.execute(workers.delete().where(workers.c.name == name))


def alive(connection: sa.Connection) -> list[WorkerState]:
    recent = sa.select(workers).where(_HEARD_LATELY)
    rows = connection.execute(recent.order_by(workers.c.name))
    return [WorkerState(row.name, row.device, row.error, row.reindex_error) for row in rows]


def require_worker(connection: sa.Connection, task: str) -> None:
    errors = [worker.error for worker in alive(connection)]
    if None not in errors:
        raise UnavailableError(
            errors[0] if errors else f"No worker is running, and {task} needs one"
        )

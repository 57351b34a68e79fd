"""Recording in the job queue what became of a leased job."""

import json
from collections.abc import Container, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from haustra.db.engine import Now
from haustra.db.schema import jobs
from haustra.errors import UndecodableError
from haustra.jobs.job_queue import FREE, MAX_ATTEMPTS, MAX_SKIPPED, MOST_FRAMES, Batch, Job, failure


def settle(
    connection: sa.Connection, batch: Batch, job: Job, done: int, error: str | None = None
) -> bool:
    """Record that the first `done` of the job's frames are indexed, and why the next is not.

    Returns False if the lease has passed to another worker; the frames must then be dropped.
    """
    if not (row := _held(connection, batch, job)):
        return False
    tried = job.frames[: done + bool(error)]
    state: dict[str, Any] = {"next_frame": tried[-1] + 1 if tried else job.last + 1}
    if error:
        state |= _noting(row, error, tried[-1], tried if job.deadly else None)
    now = row._asdict() | state
    given_up = now["skipped"] >= MAX_SKIPPED or (job.deadly and job.last_chance)
    if now["next_frame"] <= job.last and not given_up:
        _requeue(connection, row, job, state)
    elif now["skipped"]:
        failed = failure(now["skipped_error"]) | {"next_frame": now["skipped_frame"]}
        _requeue(connection, row, job, state | failed)
    else:
        connection.execute(jobs.delete().where(jobs.c.id == job.id))
    return True


def settle_turn(
    connection: sa.Connection, batch: Batch, job: Job, choice: bytes, deadly: range | None
) -> None:
    """Record how far the choice of key frames has come, and any frames that were passed over."""
    if row := _held(connection, batch, job):
        noted = _noting(row, deaths_on(deadly), 1, deadly) if deadly else {}
        _requeue(connection, row, job, noted | {"choice": choice})


def settle_choice(
    connection: sa.Connection, batch: Batch, job: Job, error: str | None, deadly: range | None
) -> bool:
    """Go on to index the key frames. With an `error`, the job fails once that is done."""
    if row := _held(connection, batch, job):
        noted = _noting(row, error, 1, deadly) if error else {}
        _requeue(connection, row, job, noted | {"choice": None, "chosen": True, "next_frame": 1})
    return row is not None


def settle_cleaning(connection: sa.Connection, batch: Batch, job: Job, error: str | None) -> bool:
    """End the job of cleaning a frame. False if the lease has passed to another worker."""
    if row := _held(connection, batch, job):
        if error:
            _requeue(connection, row, job, failure(error))
        else:
            connection.execute(jobs.delete().where(jobs.c.id == job.id))
    return row is not None


def deaths_on(frames: Sequence[int]) -> str:
    which = f"frames {frames[0]} to {frames[-1]}" if len(frames) > 1 else f"frame {frames[0]}"
    return f"The worker died {MAX_ATTEMPTS} times on {which}"


def deadly_frames(connection: sa.Connection, instance_id: int) -> list[range]:
    """Those that no other process should decode either, until the object is retried."""
    listed = connection.scalars(sa.select(jobs.c.deadly).filter_by(instance_id=instance_id))
    return [range(first, last + 1) for text in listed for first, last in json.loads(text)]


def refuse_if_deadly(connection: sa.Connection, instance_id: int, numbers: Container[int]) -> None:
    for number in filter(numbers.__contains__, chain(*deadly_frames(connection, instance_id))):
        raise UndecodableError(f"Frame {number} is not decoded, since it crashes the decoder.")


def _held(connection: sa.Connection, batch: Batch, job: Job) -> sa.Row[Any] | None:
    held = sa.select(jobs).filter_by(id=job.id, lease=batch.lease)
    return connection.execute(held.with_for_update()).first()


def _noting(
    row: sa.Row[Any], error: str, number: int, deadly: Sequence[int] | None
) -> dict[str, Any]:
    more = [[deadly[0], deadly[-1]]] if deadly else []
    return {
        "skipped": row.skipped + 1,
        "skipped_frame": row.skipped_frame or number,
        "skipped_error": row.skipped_error or error,
        "deadly": json.dumps(json.loads(row.deadly) + more),
    }


def _requeue(connection: sa.Connection, row: sa.Row[Any], job: Job, state: dict[str, Any]) -> None:
    # The frame that killed a worker may be any of those in its batch.
    died = row.attempts > 1
    careful = 0 if job.deadly else MOST_FRAMES if died else max(row.careful - 1, 0)
    # Clips are finished one by one, which keeps their decoder open. Others take turns.
    place = {} if job.is_clip else {"queued_at": Now()}
    update = jobs.update().where(jobs.c.id == job.id)
    connection.execute(update.values(state | place | FREE | {"careful": careful}))

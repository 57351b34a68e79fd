"""Recording in the job queue what became of a leased job."""

import json
from collections.abc import Container, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from haustra.db.engine import Now
from haustra.db.schema import jobs
from haustra.errors import UndecodableError
from haustra.jobs.job_queue import (
    FREE,
    MAX_ATTEMPTS,
    MAX_UNREADABLE_FRAMES,
    MOST_FRAMES,
    Batch,
    Job,
    failure,
)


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
        state |= _skipping(row, error, tried[-1], tried if job.skip_next_frame else None)
    now = row._asdict() | state
    given_up = now["skipped"] >= MAX_UNREADABLE_FRAMES or (job.skip_next_frame and job.last_chance)
    if now["next_frame"] <= job.last and not given_up:
        _requeue(connection, row, job, state)
    elif now["skipped"]:
        failed = failure(now["skipped_error"]) | {"next_frame": now["skipped_frame"]}
        _requeue(connection, row, job, state | failed)
    else:
        connection.execute(jobs.delete().where(jobs.c.id == job.id))
    return True


def save_key_frame_progress(
    connection: sa.Connection, batch: Batch, job: Job, progress: bytes, crashing: range | None
) -> None:
    """Record how far the choice of key frames has come, and any frames that were passed over."""
    if row := _held(connection, batch, job):
        noted = _skipping(row, crash_message(crashing), 1, crashing) if crashing else {}
        _requeue(connection, row, job, noted | {"choice": progress})


def settle_key_frames(
    connection: sa.Connection, batch: Batch, job: Job, error: str | None, crashing: range | None
) -> bool:
    """Go on to index the key frames. With an `error`, the job fails once that is done."""
    if row := _held(connection, batch, job):
        noted = _skipping(row, error, 1, crashing) if error else {}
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


def crash_message(frames: Sequence[int]) -> str:
    which = f"frames {frames[0]} to {frames[-1]}" if len(frames) > 1 else f"frame {frames[0]}"
    return f"The worker died {MAX_ATTEMPTS} times on {which}"


def crashing_frames(connection: sa.Connection, instance_id: int) -> list[range]:
    """Those that no other process should decode either, until the object is retried."""
    listed = connection.scalars(sa.select(jobs.c.deadly).filter_by(instance_id=instance_id))
    return [range(first, last + 1) for text in listed for first, last in json.loads(text)]


def refuse_crashing_frames(
    connection: sa.Connection, instance_id: int, numbers: Container[int]
) -> None:
    for number in chain(*crashing_frames(connection, instance_id)):
        if number in numbers:
            raise UndecodableError(f"Frame {number} is not decoded, since it crashes the decoder.")


def _held(connection: sa.Connection, batch: Batch, job: Job) -> sa.Row[Any] | None:
    held = sa.select(jobs).filter_by(id=job.id, lease=batch.lease)
    return connection.execute(held.with_for_update()).first()


def _skipping(
    row: sa.Row[Any], error: str, number: int, crashing: Sequence[int] | None
) -> dict[str, Any]:
    """The job's values once it has passed over one more frame."""
    more = [[crashing[0], crashing[-1]]] if crashing else []
    return {
        "skipped": row.skipped + 1,
        "skipped_frame": row.skipped_frame or number,
        "skipped_error": row.skipped_error or error,
        "deadly": json.dumps(json.loads(row.deadly) + more),
    }


def _requeue(connection: sa.Connection, row: sa.Row[Any], job: Job, state: dict[str, Any]) -> None:
    if job.skip_next_frame:
        single_frame_turns = 0  # The frame that killed workers has been found.
    elif row.attempts > 1:
        single_frame_turns = MOST_FRAMES  # A worker died, on any of the frames in its batch.
    else:
        single_frame_turns = max(row.careful - 1, 0)
    # Clips are finished one by one, which keeps their decoder open. Others take turns.
    place = {} if job.is_clip else {"queued_at": Now()}
    update = jobs.update().where(jobs.c.id == job.id)
    connection.execute(update.values(state | place | FREE | {"careful": single_frame_turns}))

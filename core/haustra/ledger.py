"""The ledger of work. A job is a row from the moment it is due until its last frame commits."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

import sqlalchemy as sa

from haustra.database import Database, Now
from haustra.schema import instances, jobs, versions

MAX_ATTEMPTS = 5
"""A job fails once this many workers in a row have died holding it."""

MAX_SKIPPED = 16
"""An object is given up after this many frames that cannot be read."""


class Priority(IntEnum):
    QUERY = 0
    LIVE = 1
    BACKFILL = 2


@dataclass(frozen=True)
class Job:
    id: int
    instance_id: int | None
    sha256: str | None
    upload: str | None
    """Set, instead of the instance, for a query's picture."""
    frames: range
    """The frame numbers to index in this batch."""
    frame_count: int


@dataclass(frozen=True)
class Batch:
    lease: str
    version_id: int
    jobs: tuple[Job, ...]


def queue_instance(connection: sa.Connection, instance_id: int, priority: Priority) -> None:
    """Queue a new instance for each feature version; a version being built can wait."""
    urgency = sa.case(
        (versions.c.state == "serving", priority.value), else_=Priority.BACKFILL.value
    )
    rows = sa.select(versions.c.id, sa.literal(instance_id), urgency, Now())
    rows = rows.where(versions.c.state != "retired")
    connection.execute(jobs.insert().from_select(_QUEUED, rows))


def queue_everything(connection: sa.Connection, version_id: int) -> None:
    """Queue each indexable instance for a new version."""
    backfill = sa.literal(Priority.BACKFILL.value)
    rows = sa.select(sa.literal(version_id), instances.c.id, backfill, Now())
    rows = rows.where(instances.c.indexable).order_by(instances.c.id)
    connection.execute(jobs.insert().from_select(_QUEUED, rows))


_QUEUED = ["version_id", "instance_id", "priority", "queued_at"]


def claim(
    database: Database, version_ids: Collection[int], frames: int, lease_seconds: float
) -> Batch | None:
    """Lease the most urgent jobs, all of one version and priority, up to `frames` frames."""
    due = (
        sa.select(jobs, instances.c.sha256, instances.c.frame_count)
        .outerjoin(instances)
        .where(jobs.c.error.is_(None), jobs.c.leased_until < Now())
        .order_by(jobs.c.priority, jobs.c.queued_at, jobs.c.id)
    )
    # An idle worker looks often, and must not take the write lock to do so.
    with database.read() as connection:
        firsts = (due.where(jobs.c.version_id == id_).limit(1) for id_ in version_ids)
        heads = [row for first in firsts for row in connection.execute(first)]
    if not heads:
        return None
    urgent = min(heads, key=lambda row: (row.priority, row.queued_at))
    due = due.where(jobs.c.version_id == urgent.version_id)

    with database.write() as connection:
        rows = connection.execute(
            due.limit(frames).with_for_update(of=jobs, skip_locked=True)
        ).all()
        if not rows:
            return None
        first = rows[0]
        if first.attempts >= MAX_ATTEMPTS:
            reason = f"The worker died {MAX_ATTEMPTS} times on frame {first.next_frame}"
            connection.execute(jobs.update().where(jobs.c.id == first.id).values(error=reason))
            return Batch("", first.version_id, ())

        # A job that a dead worker held goes alone, a frame at a time, so that a frame which
        # kills its worker takes no other down with it.
        room = 1 if first.attempts else frames
        kind = (first.priority, first.attempts)
        taken = []
        for row in rows:
            if room and (row.priority, row.attempts) == kind:
                count = row.frame_count or 1
                numbers = range(row.next_frame, count + 1)[:room]
                taken.append(Job(row.id, row.instance_id, row.sha256, row.upload, numbers, count))
                room -= len(numbers)
        lease = secrets.token_hex(16)
        connection.execute(
            jobs.update()
            .where(jobs.c.id.in_([job.id for job in taken]))
            .values(lease=lease, leased_until=Now() + lease_seconds, attempts=jobs.c.attempts + 1)
        )
    return Batch(lease, first.version_id, tuple(taken))


def renew(connection: sa.Connection, batch: Batch, lease_seconds: float) -> None:
    held = jobs.update().where(jobs.c.lease == batch.lease)
    connection.execute(held.values(leased_until=Now() + lease_seconds))


def release(connection: sa.Connection, batch: Batch) -> None:
    """Hand back a batch that failed through no fault of its frames."""
    held = jobs.update().where(jobs.c.lease == batch.lease)
    connection.execute(held.values(lease=None, leased_until=0, attempts=jobs.c.attempts - 1))


def settle(
    connection: sa.Connection, batch: Batch, job: Job, done: int, error: str | None = None
) -> bool:
    """Record that the first `done` of the job's frames are indexed, and why the next is not.

    Returns False if the lease has passed to another worker; the frames must then be dropped.
    """
    held = (jobs.c.id == job.id) & (jobs.c.lease == batch.lease)
    noted = sa.select(*jobs.c["skipped", "skipped_frame", "skipped_error"]).where(held)
    if not (row := connection.execute(noted.with_for_update()).first()):
        return False
    skipped, bad_frame, reason = row
    next_frame = job.frames.start + done
    if error:
        skipped, bad_frame, reason = skipped + 1, bad_frame or next_frame, reason or error
        next_frame += 1
    ended = next_frame > job.frame_count or skipped == MAX_SKIPPED
    if ended and not skipped:
        connection.execute(jobs.delete().where(held))
        return True
    if ended:
        state = {"next_frame": bad_frame, "error": reason, **_NOTHING_SKIPPED}
    else:
        state = {"skipped": skipped, "skipped_frame": bad_frame, "skipped_error": reason}
        state["next_frame"] = next_frame
    # The rest of a long object goes to the back of the queue, so that it holds up no stills.
    requeue = jobs.update().where(held).values(queued_at=Now(), **state)
    connection.execute(requeue.values(lease=None, leased_until=0, attempts=0))
    return True


_NOTHING_SKIPPED = {"skipped": 0, "skipped_frame": None, "skipped_error": None}


def retry_failed(connection: sa.Connection, instance_id: int | None = None) -> int:
    """Queue failed jobs again, all or one instance's, and return how many."""
    failed = jobs.update().where(jobs.c.error.is_not(None))
    if instance_id is not None:
        failed = failed.where(jobs.c.instance_id == instance_id)
    return connection.execute(failed.values(error=None, attempts=0, queued_at=Now())).rowcount

"""The job queue. A job is a row from the moment it is due until its last frame commits."""

import json
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from haustra.catalog import clips
from haustra.db.deadlines import has_passed
from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import features, instances, jobs, versions

MAX_ATTEMPTS = 5
"""A frame is passed over once this many workers in a row have died holding it."""

MAX_UNREADABLE_FRAMES = 16
MAX_CRASHING_FRAMES = 4
"""An object is given up after this many frames that cannot be read, or that kill workers."""

MOST_FRAMES = 128
"""In one batch."""

FREE = {"lease": None, "leased_until": 0, "attempts": 0}


class Priority(IntEnum):
    """A clip takes minutes, so it moves to the queue after the one in which it came."""

    QUERY = 0
    LIVE = 1
    LIVE_CLIP = 2
    BACKFILL = 3
    BACKFILL_CLIP = 4
    CLEAN_AHEAD = 5
    """A frame is cleaned before anyone asks for it. One that is asked for goes as a query."""


@dataclass(frozen=True)
class Job:
    id: int
    instance_id: int | None
    sha256: str | None
    upload: str | None
    """Set, instead of the instance, for a query's picture."""
    feature_id: int | None
    """Set, instead of the instance, for an indexed frame that is to be cleaned."""
    frames: Sequence[int]
    """The frame numbers to index in this batch."""
    frame_count: int
    last: int
    """The last of all its frames that are to be indexed."""
    is_clip: bool
    key_frame_progress: bytes | None
    """How far the choice of a clip's key frames has come: empty at first, None once it is over."""
    recently_crashed: bool
    """A worker died holding it not long ago, so it goes alone and a frame at a time."""
    skip_next_frame: bool
    """Its next frame has killed too many workers, and must be passed over undecoded."""
    last_chance: bool
    """One more such frame, and the object is given up."""


@dataclass(frozen=True)
class Batch:
    lease: str
    version_id: int
    jobs: tuple[Job, ...]

    @property
    def is_cleaning(self) -> bool:
        return any(job.feature_id for job in self.jobs)


def queue_instance(connection: sa.Connection, instance_id: int, priority: Priority) -> None:
    """Queue a new instance for each feature version; a version being built can wait."""
    connection.execute(_QUEUE_INSTANCE, {"instance": instance_id, "urgency": priority.value})


def queue_everything(
    connection: sa.Connection, version_id: int, *only: sa.ColumnElement[bool]
) -> None:
    """Queue each indexable instance for a new version. A sound clip keeps its key frames."""
    priority = sa.case((clips.IS_CLIP, Priority.BACKFILL_CLIP.value), else_=Priority.BACKFILL.value)
    other = jobs.alias()
    unfinished = sa.exists().where(other.c.instance_id == instances.c.id)
    has_key_frames = instances.c.key_frames.is_not(None) & ~unfinished
    rows = sa.select(sa.literal(version_id), instances.c.id, priority, Now(), has_key_frames)
    rows = rows.where(instances.c.indexable, *only).order_by(instances.c.id)
    connection.execute(jobs.insert().from_select([*_QUEUED, "chosen"], rows))


def queue_frame(connection: sa.Connection, instance_id: int, number: int) -> None:
    """Make a frame of a clip a key frame. A choice that is under way takes in marked frames."""
    of_instance = sa.select(instances.c.frame_count, instances.c.key_frames)
    count, listed = connection.execute(of_instance.filter_by(id=instance_id)).one()
    if listed is None or number in clips.parse(listed):
        return
    dialect: Any = sqlite if connection.dialect.name == "sqlite" else postgresql
    # A worker that holds the job would end it without this frame, so it loses its lease.
    again = {"next_frame": 1, "error": None, **FREE}
    same = ["instance_id", "version_id"]
    current = sa.select(versions.c.id).where(versions.c.state != "retired")
    for version_id in connection.scalars(current).all():
        job = {"version_id": version_id, "instance_id": instance_id, "queued_at": Now()}
        insert = dialect.insert(jobs).values(**job, priority=Priority.LIVE_CLIP.value, chosen=True)
        connection.execute(insert.on_conflict_do_update(index_elements=same, set_=again))
    clips.add_key_frames(connection, instance_id, [number], count)
    _undo_dismissal(connection, instance_id)


def queue_cleaning(database: Database, feature_ids: Collection[int], priority: Priority) -> None:
    """Queue indexed frames for the cleaner. One that waits already can only become more urgent."""
    rows = sa.select(*features.c["version_id", "id"], sa.literal(priority.value), Now())
    rows = rows.where(features.c.id.in_(feature_ids)).order_by(features.c.id)
    # The lock keeps the frames from being deleted in between.
    with database.write(Lock.CATALOGUE) as connection:
        dialect: Any = sqlite if connection.dialect.name == "sqlite" else postgresql
        columns = ["version_id", "feature_id", "priority", "queued_at"]
        insert = dialect.insert(jobs).from_select(columns, rows)
        upsert = insert.on_conflict_do_update(
            index_elements=["feature_id"],
            set_={"priority": priority.value, "queued_at": Now()},
            where=jobs.c.priority > priority.value,
        )
        connection.execute(upsert)


_QUEUED = ["version_id", "instance_id", "priority", "queued_at"]
_QUEUE_INSTANCE = jobs.insert().from_select(
    _QUEUED,
    sa.select(
        versions.c.id,
        sa.bindparam("instance", type_=sa.BigInteger),
        sa.case(
            (versions.c.state == "serving", sa.bindparam("urgency", type_=sa.Integer)),
            else_=Priority.BACKFILL.value,
        ),
        Now(),
    ).where(versions.c.state != "retired"),
)


def claim(
    database: Database,
    version_ids: Collection[int],
    frames: int,
    lease_seconds: float,
    *,
    untried: bool = False,
    cleanings: int = 1,
    ahead: bool = False,
) -> Batch | None:
    """Lease the most urgent jobs, all of one version, priority and kind, up to `frames` frames.

    `untried` leaves out those that a dead worker held. Of the frames that someone waits to see
    cleaned, up to `cleanings` are taken. Those that are cleaned `ahead` are taken one at a time.
    """
    due = (
        sa.select(jobs, *instances.c["sha256", "frame_count"], clips.IS_CLIP.label("is_clip"))
        .outerjoin(instances)
        .where(jobs.c.error.is_(None), has_passed(jobs.c.leased_until, lease_seconds))
        .order_by(jobs.c.priority, jobs.c.queued_at, jobs.c.id)
    )
    if untried:
        due = due.where(jobs.c.attempts == 0)
    if not ahead:
        due = due.where(jobs.c.priority < Priority.CLEAN_AHEAD.value)
    # An idle worker looks often, and must not take the write lock to do so.
    with database.read() as connection:
        firsts = (due.where(jobs.c.version_id == id_).limit(1) for id_ in version_ids)
        heads = [row for first in firsts for row in connection.execute(first)]
    if not heads:
        return None
    urgent = min(heads, key=lambda row: (row.priority, row.queued_at))
    due = due.where(jobs.c.version_id == urgent.version_id)
    if urgent.feature_id is None:
        due = due.where(jobs.c.feature_id.is_(None))
    else:
        due = due.where(jobs.c.feature_id.is_not(None), jobs.c.priority == urgent.priority)
        frames = 1 if urgent.priority == Priority.CLEAN_AHEAD else cleanings

    with database.write() as connection:
        rows = connection.execute(
            due.limit(frames).with_for_update(of=jobs, skip_locked=True)
        ).all()
        if not rows:
            return None
        first = rows[0]
        if change := _instead_of_work(first):
            connection.execute(jobs.update().where(jobs.c.id == first.id).values(change))
            return Batch("", first.version_id, ())

        # A job that a dead worker held goes alone, a frame at a time, so that a frame which
        # kills its worker takes no other down with it.
        taken = [_job(connection, first, 1 if _recently_crashed(first) else frames)]
        room = 0 if first.is_clip or _recently_crashed(first) else frames - len(taken[0].frames)
        for row in rows[1:]:
            if (
                room
                and row.priority == first.priority
                and not (row.is_clip or _recently_crashed(row))
            ):
                taken.append(_job(connection, row, room))
                room -= len(taken[-1].frames)
        lease = secrets.token_hex(16)
        connection.execute(
            jobs.update()
            .where(jobs.c.id.in_([job.id for job in taken]))
            .values(lease=lease, leased_until=Now() + lease_seconds, attempts=jobs.c.attempts + 1)
        )
    return Batch(lease, first.version_id, tuple(taken))


def _recently_crashed(row: sa.Row[Any]) -> bool:
    return bool(row.attempts or row.careful)


def _instead_of_work(row: sa.Row[Any]) -> dict[str, Any] | None:
    if row.is_clip and row.priority in (Priority.LIVE, Priority.BACKFILL):
        return {"priority": row.priority + 1}
    if row.attempts > MAX_ATTEMPTS:  # Even passing over the frame killed a worker.
        failed = failure(f"The worker died {row.attempts} times on this object")
        return failed | {"next_frame": row.skipped_frame or row.next_frame}
    return None


def _job(connection: sa.Connection, row: sa.Row[Any], room: int) -> Job:
    count = row.frame_count or 1
    left: Sequence[int] = range(row.next_frame, count + 1)
    if row.is_clip:
        indexed = sa.select(features.c.number).filter_by(
            instance_id=row.instance_id, version_id=row.version_id
        )
        wanted = clips.key_frames(connection, row.instance_id) if row.chosen else []
        left = sorted({n for n in wanted if n >= row.next_frame} - {*connection.scalars(indexed)})
    return Job(
        id=row.id,
        instance_id=row.instance_id,
        sha256=row.sha256,
        upload=row.upload,
        feature_id=row.feature_id,
        frames=left[:room],
        frame_count=count,
        last=left[-1] if left else 0,
        is_clip=bool(row.is_clip),
        key_frame_progress=(row.choice or b"") if row.is_clip and not row.chosen else None,
        recently_crashed=_recently_crashed(row),
        skip_next_frame=row.attempts == MAX_ATTEMPTS,
        last_chance=len(json.loads(row.deadly)) + 1 >= MAX_CRASHING_FRAMES,
    )


def renew(connection: sa.Connection, batch: Batch, lease_seconds: float) -> None:
    # Jobs that are being settled need no renewal, and waiting for them could deadlock.
    free = sa.select(jobs.c.id).filter_by(lease=batch.lease).with_for_update(skip_locked=True)
    held = jobs.update().where(jobs.c.id.in_(free.correlate(None)))
    connection.execute(held.values(leased_until=Now() + lease_seconds))


def release(connection: sa.Connection, batch: Batch) -> None:
    """Hand back a batch that failed through no fault of its frames."""
    held = jobs.update().where(jobs.c.lease == batch.lease)
    connection.execute(held.values(lease=None, leased_until=0, attempts=jobs.c.attempts - 1))


def failure(reason: str) -> dict[str, Any]:
    """The values of a job that has failed. A retry chooses key frames anew."""
    forgotten = dict.fromkeys(["skipped_frame", "skipped_error", "choice"])
    return forgotten | {"skipped": 0, "chosen": False, "error": reason}


def retry_failed(connection: sa.Connection, instance_id: int | None = None) -> int:
    """Queue failed jobs again, all or one instance's and its frames', and return how many."""
    _undo_dismissal(connection, instance_id)
    failed = jobs.update().where(jobs.c.error.is_not(None))
    if instance_id is not None:
        of_instance = sa.select(features.c.id).filter_by(instance_id=instance_id)
        is_ours = (jobs.c.instance_id == instance_id) | jobs.c.feature_id.in_(of_instance)
        failed = failed.where(is_ours)
    afresh = failed.values(error=None, attempts=0, deadly="[]", queued_at=Now())
    return connection.execute(afresh).rowcount


def _undo_dismissal(connection: sa.Connection, instance_id: int | None) -> None:
    """What was dismissed is one failure. If the next try fails too, that one awaits review."""
    dismissed = instances.update().where(instances.c.failure_dismissed)
    if instance_id is not None:
        dismissed = dismissed.filter_by(id=instance_id)
    connection.execute(dismissed.values(failure_dismissed=False))

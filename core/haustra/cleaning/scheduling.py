"""Having a worker examine frames, as jobs in the job queue."""

import time
from collections.abc import Collection

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog import change_log
from haustra.catalog.lookup import SERVING, FrameKey
from haustra.cleaning import store
from haustra.cleaning.pooled_overlays import Pooled
from haustra.db.schema import features, jobs
from haustra.errors import NotIndexedError, UnavailableError, UndecodableError
from haustra.jobs import heartbeats, job_queue
from haustra.jobs.job_queue import Priority

WAIT_SECONDS = 45
_LOOK_SECONDS = 0.05
_CHANGES_AT_ONCE = 32


def request(archive: Archive, frames: Collection[FrameKey]) -> bool:
    """Put frames that someone waits for at the head of the queue. False if all are examined.

    Frames that cannot be examined, or are not indexed, count as examined.
    """
    if not frames:
        return False
    these = sa.or_(*(_is_frame(frame) for frame in frames))
    due = sa.select(features.c.id, jobs.c.priority, jobs.c.error)
    due = due.outerjoin(jobs, jobs.c.feature_id == features.c.id).where(these, ~store.IS_EXAMINED)
    with archive.database.read() as connection:
        waiting = [row for row in connection.execute(due) if row.error is None]
    if new := [row.id for row in waiting if row.priority != Priority.QUERY]:
        job_queue.queue_cleaning(archive.database, new, Priority.QUERY)
        archive.waker.wake()
    return bool(waiting)


def wait_for(archive: Archive, frame: FrameKey, *, with_study: bool) -> Pooled:
    """An indexed frame's findings, which a worker makes now if there are none yet.

    Its layout's pool is filled too, and `with_study` its study's.
    """
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        with archive.database.read() as connection:
            witnesses = store.witnesses(connection, frame, of_study=with_study)
        _wait_until_examined(archive, [frame, *witnesses], deadline)
        if not witnesses:
            break
    with archive.database.read() as connection:
        if pooled := store.read(connection, frame):
            return pooled
        error = connection.scalar(sa.select(jobs.c.error).join(features).where(_is_frame(frame)))
    if error:
        raise UndecodableError(f"The frame could not be cleaned. {error}")
    raise NotIndexedError("A frame is cleaned only once it is indexed")


def queue_ahead(archive: Archive, version_id: int, position: int) -> int:
    """Queue some unexamined frames from a position in the change log on. Returns the next one."""
    with archive.database.read() as connection:
        ids, reached = change_log.after(connection, version_id, position, _CHANGES_AT_ONCE)
        due = sa.select(features.c.id).where(features.c.id.in_(ids), ~store.IS_EXAMINED)
        unexamined = connection.scalars(due).all() if ids else []
    if unexamined:
        job_queue.queue_cleaning(archive.database, unexamined, Priority.CLEAN_AHEAD)
    return reached


def _wait_until_examined(archive: Archive, frames: Collection[FrameKey], deadline: float) -> None:
    while request(archive, frames):
        with archive.database.read() as connection:
            heartbeats.require_worker(connection, "cleaning a picture")
        if time.monotonic() > deadline:
            raise UnavailableError(f"No worker cleaned the picture within {WAIT_SECONDS} seconds")
        time.sleep(_LOOK_SECONDS)


def _is_frame(frame: FrameKey) -> sa.ColumnElement[bool]:
    return sa.and_(
        features.c.instance_id == frame.instance_id,
        features.c.version_id == SERVING,
        features.c.number == frame.number,
    )

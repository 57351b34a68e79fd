"""What an export's job does between frames: report, keep its lease, and give way."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog.lookup import SERVING
from haustra.db.schema import jobs
from haustra.export import leases
from haustra.export.leases import Job
from haustra.jobs.job_queue import Priority
from haustra.logs import log_failure

log = logging.getLogger(__name__)
T = TypeVar("T")

Report = Callable[[float, str], None]

_LOOK_SECONDS = 0.05
_LONGEST_PAUSE = 2.0
"""For each frame, so that a busy unit slows an export without ever stopping it."""
_URGENT = sa.select(
    sa.exists().where(
        jobs.c.version_id == SERVING,
        jobs.c.priority <= Priority.LIVE.value,
        jobs.c.error.is_(None),
    )
)


class StoppedError(Exception):
    """The worker is ending, or the export is no longer this process's."""


class Pace:
    def __init__(self, archive: Archive, job: Job, stopping: threading.Event, report: Report):
        self._archive, self._job, self._stopping, self._report = archive, job, stopping, report
        self._lost = False
        self._news = 0.0, "Starting"

    @contextmanager
    def beating(self) -> Iterator[None]:
        done = threading.Event()
        heart = threading.Thread(target=self._beat_until, args=(done,), name="export heart")
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()

    def over(self, items: Iterable[T], doing: str, span: tuple[float, float]) -> Iterator[T]:
        """Pass on about one item for each frame, while progress goes through `span`."""
        for count, item in enumerate(items):
            self.check()
            share = min(count / max(self._job.total, 1), 1)
            self._news = span[0] + share * (span[1] - span[0]), doing
            self._report(*self._news)
            yield item

    def check(self) -> None:
        if self._lost or self._stopping.is_set():
            raise StoppedError

    def give_way(self) -> None:
        """Wait while a tower's frames or a search's picture wait for this worker's cores."""
        deadline = time.monotonic() + _LONGEST_PAUSE
        while self._job.served and time.monotonic() < deadline:
            with self._archive.database.read() as connection:
                if not connection.scalar(_URGENT):
                    return
            self._stopping.wait(_LOOK_SECONDS)
            self.check()

    def _beat_until(self, done: threading.Event) -> None:
        while not done.wait(min(1, self._archive.settings.lease_seconds / 4)):
            try:
                self._lost = not leases.renew(self._archive, self._job, *self._news)
            except Exception as error:
                log_failure(log, "An export's heartbeat failed", error)

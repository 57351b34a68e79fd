"""The worker's loop, the same in a local process and in Celery."""

import faulthandler
import logging
import os
import socket
import threading
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext, suppress

import cv2

from haustra.archive import Archive
from haustra.errors import ModelError, UnavailableError
from haustra.jobs import feature_versions, heartbeats, job_queue
from haustra.jobs.feature_versions import VersionState
from haustra.jobs.job_queue import Batch
from haustra.logs import log_failure
from haustra.search import query_images
from haustra_workers.cleaning.idle_cleaning import CleaningAhead
from haustra_workers.exporting.background import exporting
from haustra_workers.indexing.batch import work_batch
from haustra_workers.indexing.models import Models

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.6
"""Batches are sized to take this long, which bounds how long a query or a live frame waits."""
_PROOF_SECONDS = 1.5
"""A new worker does this much other work first, if there is any, before a job that a dead one
held. So workers that keep dying for another reason do not all count against one frame."""
_CLEANINGS_PER_CORE = 3
"""In one batch, which then takes about as long as any other."""
_HUNG_SECONDS = 900
_OUTAGE_SECONDS = 1.0


class Worker:
    def __init__(self, archive: Archive, poll_seconds: float) -> None:
        self._archive = archive
        self._poll_seconds = poll_seconds
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._models = Models(archive)
        self._ahead = CleaningAhead(archive)
        self._batch: Batch | None = None
        self._to_release: Batch | None = None
        self._worked = 0.0
        self._frames: dict[int, int] = {}
        self._cores = cv2.getNumberOfCPUs()
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self.registered = threading.Event()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Have `run` return once the batch in hand is committed."""
        self._stopping.set()
        self.wake()

    def run(self, exports: bool = True) -> None:
        cv2.setNumThreads(1)  # Frames are read side by side, each on one core.
        done = threading.Event()
        heart = threading.Thread(target=self._beat_until, args=(done,), name="heart", daemon=True)
        heart.start()
        with (
            ThreadPoolExecutor(self._cores, "frames") as pool,
            exporting(self._archive, self._models) if exports else nullcontext(),
        ):
            while not self._stopping.is_set():
                self._woken.clear()
                try:
                    if not self._step(pool):
                        self._woken.wait(self._poll_seconds)
                except Exception as error:
                    log_failure(log, "Indexing is held up", error)
                    self._stopping.wait(_OUTAGE_SECONDS)
        done.set()
        heart.join()

    def _step(self, pool: Executor) -> bool:
        """Work one batch, if there is one."""
        database = self._archive.database
        with database.read() as connection:
            current = feature_versions.all_versions(connection)
        self._models.follow(current)
        loaded = self._models.loaded
        for building in current[1:]:
            if building.id in loaded and feature_versions.promote_if_complete(
                database, building.id
            ):
                log.info("The features of %r are complete, and now serve", building.model)
                return True

        self._release()
        batch = self._claim(untried=True) if self._worked < _PROOF_SECONDS else None
        batch = batch or self._claim()
        if batch is None:
            serving = current[0].id
            return serving in loaded and self._clean_ahead(serving, pool)
        if batch.jobs:
            self._work(batch, pool)
        self._ahead.put_off()
        return True

    def _clean_ahead(self, version_id: int, pool: Executor) -> bool:
        """Examine one frame that nobody has asked for, or queue some. False if none is due."""
        if not self._ahead.is_due():
            return False
        batch = self._claim(ahead=True)
        if batch is None:
            return self._ahead.queue_more(version_id)
        if batch.jobs:
            self._work(batch, pool)
        return True

    def _claim(self, *, untried: bool = False, ahead: bool = False) -> Batch | None:
        loaded = self._models.loaded
        return job_queue.claim(
            self._archive.database,
            loaded,
            min((self._frames.get(version_id, 1) for version_id in loaded), default=1),
            self._archive.settings.lease_seconds,
            untried=untried,
            cleanings=_CLEANINGS_PER_CORE * self._cores,
            ahead=ahead,
        )

    def _work(self, batch: Batch, pool: Executor) -> None:
        self._batch, began = batch, time.monotonic()
        # A decoder that hangs in C cannot be interrupted; ending the process frees its lease.
        faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True)
        try:
            count = work_batch(self._archive, batch, self._models.loaded[batch.version_id], pool)
        except (OSError, UnavailableError) as error:
            if isinstance(error, ModelError):  # It must load and pass its trial again.
                del self._models.loaded[batch.version_id]
                self._frames.pop(batch.version_id, None)
            self._to_release = batch
            self._release()
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._batch = None
        self._worked += time.monotonic() - began
        if not count:
            return
        fitting = int(count * _BATCH_SECONDS / (time.monotonic() - began))
        size = max(1, min(fitting, 2 * count, job_queue.MOST_FRAMES))
        self._frames[batch.version_id] = size // self._cores * self._cores or size

    def _release(self) -> None:
        """Tried until the database is back, or its outage would count as a death."""
        if self._to_release:
            with self._archive.database.write() as connection:
                job_queue.release(connection, self._to_release)
            self._to_release = None

    def _beat_until(self, done: threading.Event) -> None:
        lease_seconds = self._archive.settings.lease_seconds
        while not done.is_set():
            device = next((model.device for model in list(self._models.loaded.values())), "")
            errors = map(self._models.errors.get, [VersionState.SERVING, VersionState.BUILDING])
            state = heartbeats.WorkerState(self._name, device, *errors)
            try:
                with self._archive.database.write() as connection:
                    if batch := self._batch:
                        job_queue.renew(connection, batch, lease_seconds)
                    heartbeats.beat(connection, state)
                self.registered.set()
                query_images.sweep(self._archive)
            except Exception as error:
                log_failure(log, "The worker's heartbeat failed", error)
            done.wait(min(heartbeats.BEAT_SECONDS, lease_seconds / 4))
        with suppress(UnavailableError), self._archive.database.write() as connection:
            heartbeats.leave(connection, self._name)

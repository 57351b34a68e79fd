"""The thread in which a worker makes the exports that the API and the viewer ask for."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from haustra import export
from haustra.archive import Archive
from haustra.export import leases
from haustra.jobs import feature_versions
from haustra.logs import log_failure
from haustra_workers.indexing.models import Models

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


@contextmanager
def exporting(archive: Archive, models: Models) -> Iterator[None]:
    """An export that is in hand when the block ends goes back to the queue."""
    stopping = threading.Event()
    thread = threading.Thread(target=_loop, args=(archive, models, stopping), name="exports")
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _loop(archive: Archive, models: Models, stopping: threading.Event) -> None:
    while not stopping.wait(_POLL_SECONDS):
        try:
            with archive.database.read() as connection:
                estimator = models.loaded.get(feature_versions.serving(connection).id)
            if estimator and (job := leases.claim(archive)):
                from haustra_workers.exporting.job import work  # Most workers never need it.

                work(archive, job, estimator, stopping)
                export.sweep(archive)
        except Exception as error:
            log_failure(log, "An export is held up", error)

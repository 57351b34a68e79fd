"""A cluster's worker: the same loop inside Celery, whose messages only wake it."""

import logging
import os
import threading

from haustra.archive import Archive
from haustra.jobs.dispatch import WAKE_TASK, celery_app
from haustra_workers.worker import Worker

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
"""The longest that work waits when its message is lost, or Redis is down."""


def run_celery_worker(archive: Archive) -> None:
    """Work until SIGTERM or SIGINT."""
    worker = Worker(archive, _POLL_SECONDS)
    app = celery_app(archive.settings)
    # Celery writes its farewell to standard output, past the log's format.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    @app.task(name=WAKE_TASK)
    def wake() -> None:
        log.debug("Woken")
        worker.wake()

    # The loop runs beside the consumer, not in a task: it must go on while Celery reconnects.
    loop = threading.Thread(target=worker.run, name="jobs")
    loop.start()
    try:
        # The solo pool never forks, which CUDA would not survive.
        app.Worker(
            pool="solo",
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        worker.stop()
        loop.join()

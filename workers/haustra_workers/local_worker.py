"""An embedded archive's worker: one process beside the server."""

import signal
import threading
from collections.abc import Callable

from haustra.archive import Archive
from haustra_workers.worker import Worker

_POLL_SECONDS = 0.025


def run_local_worker(archive: Archive, ready: Callable[[], None]) -> None:
    """Work until SIGTERM. `ready` is called once the worker has sent its first heartbeat."""
    worker = Worker(archive, _POLL_SECONDS)
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    # The loop has a thread of its own, so that the handler never interrupts it holding a lock.
    loop = threading.Thread(target=worker.run, name="jobs")
    loop.start()
    worker.registered.wait()
    ready()
    loop.join()

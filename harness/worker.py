"""A real worker in a thread of the test's process."""

import threading
from contextlib import contextmanager

from haustra_workers.worker import Worker


@contextmanager
def working(archive):
    worker = Worker(archive, 0.01)
    loop = threading.Thread(target=worker.run, kwargs={"exports": False})
    loop.start()
    try:
        assert worker.registered.wait(60)
        yield worker
    finally:
        worker.stop()
        loop.join()

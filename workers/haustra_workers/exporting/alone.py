"""What an export needs of a worker, for a command that may be the archive's only process."""

import threading
from collections.abc import Callable

from haustra import roster, versions
from haustra.archive import Archive
from haustra.errors import ModelError
from haustra.status import read_status
from haustra_workers.depth import DepthEstimator
from haustra_workers.models import Models
from haustra_workers.worker import Worker

_POLL_SECONDS = 0.1


def serving_estimator(archive: Archive) -> DepthEstimator:
    models = Models(archive)
    with archive.database.read() as connection:
        serving = versions.serving(connection)
    models.follow([serving])
    if serving.id not in models.loaded:
        raise ModelError(models.errors[serving.state])
    return models.loaded[serving.id]


def index_waiting(archive: Archive, report: Callable[[int], None]) -> None:
    """Be a worker until no object waits. `report` is told how many still do."""
    worker = Worker(archive, _POLL_SECONDS)
    loop = threading.Thread(target=worker.run, kwargs={"exports": False}, name="ledger")
    loop.start()
    try:
        while loop.is_alive():
            with archive.database.read() as connection:
                pending = read_status(connection).pending
                errors = [state.error for state in roster.alive(connection)]
            if not pending:
                return
            if errors and all(errors):
                raise ModelError(errors[0])
            report(pending)
            loop.join(_POLL_SECONDS)
    finally:
        worker.stop()
        loop.join()

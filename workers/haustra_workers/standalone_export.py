"""What an export needs of a worker, for a command that may be the archive's only process."""

import threading
import time
from collections.abc import Callable

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog.lookup import SERVING
from haustra.db.schema import instances, jobs
from haustra.errors import ModelError
from haustra.jobs import feature_versions, heartbeats
from haustra_workers.depth import DepthEstimator
from haustra_workers.indexing.models import Models
from haustra_workers.worker import Worker

_POLL_SECONDS = 0.1


def serving_estimator(archive: Archive) -> DepthEstimator:
    models = Models(archive)
    with archive.database.read() as connection:
        serving = feature_versions.serving(connection)
    models.follow([serving])
    if serving.id not in models.loaded:
        raise ModelError(models.errors[serving.state])
    return models.loaded[serving.id]


def index_waiting(archive: Archive, report: Callable[[int], None]) -> None:
    """Wait until all that has arrived so far is indexed, and be a worker if there is no other.

    `report` is told how many objects are left.
    """
    with archive.database.read() as connection:
        newest = connection.scalar(sa.select(sa.func.max(instances.c.id))) or 0
    due = sa.select(sa.func.count()).where(
        jobs.c.version_id == SERVING, jobs.c.error.is_(None), jobs.c.instance_id <= newest
    )
    worker = Worker(archive, _POLL_SECONDS)
    loop = threading.Thread(target=worker.run, kwargs={"exports": False}, name="jobs")
    try:
        while not loop.ident or loop.is_alive():
            with archive.database.read() as connection:
                left = connection.execute(due).scalar_one()
                errors = [state.error for state in heartbeats.alive(connection)]
            if not left:
                return
            if errors and all(errors):
                raise ModelError(errors[0])
            if not errors and not loop.ident:
                loop.start()
            report(left)
            time.sleep(_POLL_SECONDS)
    finally:
        worker.stop()
        if loop.ident:
            loop.join()

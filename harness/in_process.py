"""Filling an archive without a server, by the code that the server runs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache

from harness.objects import encoded
from harness.processes import wait_until
from haustra.catalog.headers import FrameRef
from haustra.cleaning import scheduling
from haustra.jobs import feature_versions, job_queue
from haustra.ops.counts import read_status
from haustra_dicom.objects.receive import receive
from haustra_workers.depth import load_estimator
from haustra_workers.indexing.batch import work_batch


@cache
def estimator():
    return load_estimator("haustra")


def put(archive, dataset, priority=job_queue.Priority.LIVE, issuer=""):
    """Store a data set, or a file's bytes, and return the outcome."""
    with closing(archive.files.spool()) as spool:
        spool.write(dataset if isinstance(dataset, bytes) else encoded(dataset))
        return receive(archive, spool, source="TEST", priority=priority, issuer=issuer)


def work(archive, batch):
    with ThreadPoolExecutor(1) as pool:
        work_batch(archive, batch, estimator(), pool)


def drain(archive):
    """Work every job that is due."""
    with archive.database.read() as connection:
        ids = [version.id for version in feature_versions.all_versions(connection)]
    while batch := job_queue.claim(archive.database, ids, 8, 600):
        work(archive, batch)


def clean_all(archive):
    """Do what an idle worker does with a small archive."""
    scheduling.queue_ahead(archive, 1, 0)
    while batch := job_queue.claim(archive.database, [1], 8, 600, ahead=True):
        work(archive, batch)


def indexed(archive, *datasets):
    """Store and index data sets, and return their first frames."""
    for dataset in datasets:
        put(archive, dataset)
    # A worker in another thread may hold some of the jobs.
    wait_until(lambda: drain(archive) or not status(archive).pending, "all is indexed")
    return [FrameRef(dataset.SOPInstanceUID) for dataset in datasets]


def status(archive):
    with archive.database.read() as connection:
        return read_status(connection)

"""Archives for the search benchmarks, filled by the server's own intake and worker."""

import shutil
import threading
import time
from contextlib import contextmanager
from io import BytesIO

from pydicom import dcmread

from harness.in_process import put
from haustra.catalog.headers import FrameRef
from haustra.features.image_files import encode_png
from haustra.jobs import feature_versions
from haustra.jobs.job_queue import Priority
from haustra.ops.counts import read_status
from haustra.settings import Settings
from haustra_dicom.derived.imported_image import wrap_picture
from haustra_server.bootstrap import open_archive
from haustra_workers.depth import load_estimator
from haustra_workers.indexing.pipeline import fingerprint
from haustra_workers.worker import Worker


def cached_archive(folder):
    """The archive in a folder, which is emptied if other weights or feature code made it."""
    archive = open_archive(Settings(data=folder))
    with archive.database.read() as connection:
        made_by = feature_versions.serving(connection).fingerprint
    if made_by in (None, fingerprint(load_estimator("haustra"))):
        return archive
    archive.database.engine.dispose()
    shutil.rmtree(folder)
    return open_archive(Settings(data=folder))


def store(archive, picture, exam, device=""):
    """Store RGB pixels or a picture file's bytes, with no loss. Storing it again does nothing."""
    data = picture if isinstance(picture, bytes) else encode_png(picture)
    dataset = dcmread(BytesIO(wrap_picture(data, exam)))
    dataset.Manufacturer = device
    put(archive, dataset, Priority.BACKFILL)
    return FrameRef(dataset.SOPInstanceUID)


@contextmanager
def working(archive):
    """Index all that is pending, and keep the worker for the block."""
    worker = Worker(archive, poll_seconds=0.025)
    (loop := threading.Thread(target=worker.run)).start()
    try:
        while True:
            with archive.database.read() as connection:
                status = read_status(connection)
            assert not status.failed, "A frame could not be indexed"
            if status.workers and not status.pending:
                break
            time.sleep(0.5)
        yield
    finally:
        worker.stop()
        loop.join()

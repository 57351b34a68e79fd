"""Working a leased batch of frames that are to be cleaned."""

import logging
from concurrent.futures import Executor
from functools import partial

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog.lookup import FrameKey
from haustra.cleaning import store
from haustra.db.engine import Lock
from haustra.db.schema import features, instances
from haustra.errors import InvalidInputError
from haustra.jobs import completion
from haustra.jobs.job_queue import Batch, Job
from haustra.logs import log_failure
from haustra_dicom.pixels.frames import read_frames
from haustra_workers.cleaning.cleaner import Networks, networks

log = logging.getLogger(__name__)


def clean_batch(archive: Archive, batch: Batch, pool: Executor) -> None:
    """Each frame commits alone, so that its card need not wait for the others."""
    work = partial(_work, archive, batch, networks(archive.settings.models_dir))
    list(pool.map(work, batch.jobs))


def _work(archive: Archive, batch: Batch, loaded: Networks, job: Job) -> None:
    wanted = sa.select(*features.c["instance_id", "number"], instances.c.sha256).join(instances)
    with archive.database.read() as connection:
        row = connection.execute(wanted.where(features.c.id == job.feature_id)).first()
        if row is None:
            return  # The frame was deleted, and its job with it.
        frame = FrameKey(row.instance_id, row.number)
        is_examined = store.is_examined(connection, frame)

    findings, error = None, None
    if job.skip_next_frame:
        error = completion.crash_message([frame.number])
    elif not is_examined:
        try:
            [rgb] = read_frames(archive.files.path(row.sha256), [frame.number])
            findings = loaded.examine(rgb)
        except InvalidInputError as failure:
            error = str(failure)
        except Exception as failure:
            log_failure(log, "A frame could not be examined", failure)
            error = f"The frame could not be examined ({type(failure).__name__})"
    if error:
        log.warning("A frame of object %s was not cleaned: %s", row.sha256, error)

    with archive.database.write(Lock.CATALOGUE) as connection:
        if completion.settle_cleaning(connection, batch, job, error) and findings:
            store.keep(connection, frame, findings, rgb.shape)

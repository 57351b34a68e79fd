"""Working one leased batch: read its frames, measure them, and commit them with their jobs."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import islice

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.arrays import U8
from haustra.catalog import change_log
from haustra.cleaning import store
from haustra.db.schema import features
from haustra.errors import InvalidInputError
from haustra.features.record import Features
from haustra.features.view import FieldOfView
from haustra.jobs import completion
from haustra.jobs.job_queue import Batch, Job
from haustra.logs import log_failure
from haustra.search import query_images
from haustra_dicom.pixels.frames import read_frames
from haustra_workers.cleaning.batch import clean_batch
from haustra_workers.cleaning.cleaner import networks
from haustra_workers.cleaning.mucosa import MucosaCheck
from haustra_workers.depth import DepthEstimator
from haustra_workers.indexing.key_frame_job import choose_key_frames
from haustra_workers.indexing.pipeline import Prepared, complete, prepare

log = logging.getLogger(__name__)

CLIP_SECONDS = 0.4
"""A clip's turn ends with the frame that is in hand after this long."""


@dataclass
class _Progress:
    job: Job
    frames: list[Prepared] = field(default_factory=list)
    outside_body: list[bool] = field(default_factory=list)
    """Of each of `frames`."""
    error: str | None = None
    """Why the frame after `frames` could not be read."""


def work_batch(archive: Archive, batch: Batch, estimator: DepthEstimator, pool: Executor) -> int:
    """Returns how many frames were read for indexing."""
    archive.require_folder()
    if batch.is_cleaning:
        clean_batch(archive, batch, pool)
        return 0
    if batch.jobs and batch.jobs[0].key_frame_progress is not None:
        choose_key_frames(archive, batch, batch.jobs[0], time.monotonic() + CLIP_SECONDS)
        return 0
    mucosa = networks(archive.settings.models_dir).mucosa
    read = list(pool.map(lambda job: _read(archive, job, estimator, mucosa), batch.jobs))
    measured = iter(complete([frame for part in read for frame in part.frames], estimator))
    rows = {}
    for part in read:
        mine = list(islice(measured, len(part.frames)))
        if part.job.upload and mine:
            query_images.write_answer(archive, part.job.upload, mine.pop())
        rows[part.job.id] = _rows(batch, part, mine)

    with archive.database.write() as connection:
        settled = [
            row
            for part in read
            if completion.settle(connection, batch, part.job, len(part.frames), part.error)
            for row in _new(connection, batch, part.job, rows[part.job.id])
        ]
        if settled:
            ids = connection.scalars(features.insert().returning(features.c.id), settled).all()
            store.reconcile(connection, ids)
            change_log.record(connection, batch.version_id, sorted(ids))
    return sum(len(part.frames) for part in read)


def _read(archive: Archive, job: Job, estimator: DepthEstimator, mucosa: MucosaCheck) -> _Progress:
    progress, deadline = _Progress(job), time.monotonic() + CLIP_SECONDS
    if job.skip_next_frame and job.frames:
        progress.error = completion.crash_message(job.frames)
        log.warning("Object %s failed: %s", job.sha256 or "(a query)", progress.error)
        return progress
    try:
        for rgb, region in _pixels(archive, job):
            frame = prepare(rgb, estimator, region)
            progress.outside_body.append(
                not job.upload and mucosa.is_outside_body(rgb, frame.field)
            )
            progress.frames.append(frame)
            if job.is_clip and time.monotonic() > deadline:
                break
    except InvalidInputError as error:
        progress.error = str(error)
    except FileNotFoundError:
        progress.error = "The picture waited too long, and was removed"
    except OSError:
        raise  # The disk's trouble, not the frame's.
    except Exception as error:
        log_failure(log, "A frame could not be measured", error)
        progress.error = f"The frame could not be measured ({type(error).__name__})"
    if progress.error:
        if job.frame_count > 1 and not progress.error.startswith("Frame "):
            progress.error = f"Frame {job.frames[len(progress.frames)]}: {progress.error}"
        log.warning("Object %s failed: %s", job.sha256 or "(a query)", progress.error)
    return progress


def _pixels(archive: Archive, job: Job) -> Iterator[tuple[U8, FieldOfView | None]]:
    if job.upload:
        picture, region = query_images.read_question(archive, job.upload)
        if isinstance(picture, query_images.StoredFrame):
            [picture] = read_frames(archive.files.path(picture.sha256), [picture.number])
        yield picture, region
    elif job.sha256 and job.frames:
        for rgb in read_frames(archive.files.path(job.sha256), job.frames):
            yield rgb, None


def _rows(batch: Batch, part: _Progress, measured: list[Features]) -> list[dict[str, object]]:
    keys = {"version_id": batch.version_id, "instance_id": part.job.instance_id}
    return [
        frame.to_row() | keys | {"number": number, "outside_body": outside}
        for number, frame, outside in zip(
            part.job.frames, measured, part.outside_body, strict=False
        )
    ]


def _new(
    connection: sa.Connection, batch: Batch, job: Job, rows: list[dict[str, object]]
) -> list[dict[str, object]]:
    """A retry begins at the first bad frame, and meets later ones that are indexed already."""
    if not rows:
        return rows
    stored = sa.select(features.c.number).where(features.c.number.in_(job.frames))
    stored = stored.filter_by(instance_id=job.instance_id, version_id=batch.version_id)
    numbers = set(connection.scalars(stored))
    return [row for row in rows if row["number"] not in numbers]

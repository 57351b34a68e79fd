"""One attempt at an export, from its snapshot to its files."""

import hashlib
import logging
import shutil
import threading
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.db.schema import export_frames
from haustra.errors import GoneError, HaustraError, ModelError, UnavailableError
from haustra.export import drops, leases, splits
from haustra.export.data_card import Card
from haustra.export.data_set import write_data_set, write_left_out
from haustra.export.entries import entries
from haustra.export.gallery import DUPLICATE, Frames
from haustra.export.leases import Job
from haustra.export.opt_outs import OPTED_OUT
from haustra.export.sinks import FolderSink, Sink, ZipSink
from haustra.export.staging import Stage
from haustra.logs import log_failure
from haustra_workers.cleaning.cleaner import Cleaner
from haustra_workers.depth import DepthEstimator
from haustra_workers.exporting.frames import Passes
from haustra_workers.exporting.pace import Pace, Report, StoppedError
from haustra_workers.indexing.pipeline import fingerprint

log = logging.getLogger(__name__)


def work(archive: Archive, job: Job, estimator: DepthEstimator, stopping: threading.Event) -> None:
    """Make a served export, and record how that ended."""
    try:
        attempt(archive, job, estimator, Pace(archive, job, stopping, lambda *_: None))
        log.info("Export %s is done", job.name)
    except (StoppedError, GoneError):
        leases.release(archive, job)
    except Exception as error:
        if isinstance(error, UnavailableError) and not isinstance(error, ModelError):
            raise  # Once its lease has run out, it goes on from where it was.
        # An export that was cancelled loses its files, and may notice that first.
        if leases.fail(archive, job, cause(error)):
            log_failure(log, f"Export {job.name} failed", error)


def write_folder(
    archive: Archive, job: Job, estimator: DepthEstimator | None, folder: Path, report: Report
) -> None:
    """Make an export in an empty folder, where it shows only once it is whole."""
    partial = folder / ".partial"
    try:
        attempt(archive, job, estimator, Pace(archive, job, threading.Event(), report), partial)
        for made in sorted(partial.iterdir(), key=lambda path: path.name.startswith("manifest")):
            made.rename(folder / made.name)
    except BaseException as error:
        if leases.fail(archive, job, cause(error)):
            raise
        with archive.database.read() as connection:
            raise leases.ended(connection, job) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def cause(error: BaseException) -> str:
    """In words that a researcher may read, so without paths."""
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror}"
    if isinstance(error, ModelError):
        return "A model does not run; the server's log has more"
    if isinstance(error, KeyboardInterrupt):
        return "Its command was interrupted"
    return str(error) if isinstance(error, HaustraError) else "An internal error; the log has more"


def attempt(
    archive: Archive,
    job: Job,
    estimator: DepthEstimator | None,
    pace: Pace,
    folder: Path | None = None,
) -> None:
    """An empty cohort needs no estimator."""
    stage = Stage(archive.settings, job.name, job.lease)
    with pace.beating():
        archive.require_folder()
        while splits.assign_some(archive.database, job.project, job.id):
            pace.check()
        if not (job.awaits_review or job.released):
            with archive.database.write() as connection:
                drops.leave_out(connection, job.id)
        stage.begin()
        # What an admin has looked at is not cleaned again, even if the models have changed since.
        versions = stage.makers() if job.released else _clean(archive, job, stage, estimator, pace)
        _drop_duplicates(archive, job, stage, pace)
        scratch = stage.attempt
        sink = FolderSink(folder, scratch) if folder else ZipSink(stage.download, scratch)
        with closing(sink):
            _write(archive, job, stage, sink, versions, pace)
        results: dict[str, object] = {"model": versions.get("depth_model")}
        if not folder:
            with stage.download.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                results |= {"sha256": digest, "size": file.tell()}
        leases.finish(archive, job, **results)
    if not job.awaits_review:
        stage.drop_files()


def _clean(
    archive: Archive, job: Job, stage: Stage, estimator: DepthEstimator | None, pace: Pace
) -> dict[str, str]:
    """Returns the versions of all that decides the results."""
    versions = {"haustra_version": version("haustra")}
    if not job.total:
        return versions
    assert estimator
    cleaner = Cleaner(archive)
    versions["depth_model"] = fingerprint(estimator)
    versions["cleaning_model"] = " ".join(cleaner.versions.values())
    stage.keep_only_from(versions)
    passes = Passes(archive, job, stage, cleaner, estimator, pace)
    passes.survey((0, 0.5))
    passes.clean((0.5, 0.94))
    return versions


def _drop_duplicates(archive: Archive, job: Job, stage: Stage, pace: Pace) -> None:
    database, frames, doing = archive.database, Frames(stage), "Looking for duplicates"
    # A review does not show duplicates, so none comes back when its original has been dropped.
    if not job.released:
        with database.write() as connection:
            earlier = export_frames.update().filter_by(export_id=job.id, left_out=DUPLICATE)
            connection.execute(earlier.values(left_out=None, duplicate_of=None))
    frames.build(pace.over(entries(database, job.id, job.project.pseudonyms), doing, (0.94, 0.95)))
    for frame, original in pace.over(frames.originals(), doing, (0.95, 0.97)):
        if original:
            with database.write() as connection:
                name = connection.scalar(
                    sa.select(export_frames.c.pseudonym).filter_by(id=original)
                )
                repeat = export_frames.update().filter_by(id=frame)
                connection.execute(repeat.values(left_out=DUPLICATE, duplicate_of=name))


def _write(
    archive: Archive, job: Job, stage: Stage, sink: Sink, versions: dict[str, str], pace: Pace
) -> None:
    columns = export_frames.c
    left_out = sa.select(columns.pseudonym.label("frame_id"), columns.left_out.label("reason"))
    left_out = left_out.add_columns(columns.duplicate_of).order_by(columns.pseudonym)
    left_out = left_out.where(columns.export_id == job.id, columns.left_out.is_not(None))
    with archive.database.read() as connection:
        rows = connection.execute(left_out.execution_options(yield_per=1000))
        write_left_out(stage, (row._asdict() for row in rows))
        refusals = sa.select(sa.func.count()).select_from(OPTED_OUT.distinct().subquery())
        opted_out = connection.execute(refusals).scalar_one()
        overruled = sa.select(sa.func.count()).where(columns.export_id == job.id, columns.overruled)
        restored = connection.execute(overruled.where(columns.left_out.is_(None))).scalar_one()
    card = Card(job.project.name, job.cohort, job.unindexed, opted_out, restored, versions)
    every = entries(archive.database, job.id, job.project.pseudonyms)
    write_data_set(sink, stage, pace.over(every, "Writing the data set", (0.97, 1)), card)

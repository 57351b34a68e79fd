"""One turn at choosing a clip's key frames, committed with its job."""

import logging
import time

from haustra.archive import Archive
from haustra.catalog import clips
from haustra.errors import InvalidInputError
from haustra.jobs import completion, job_queue
from haustra.jobs.job_queue import Batch, Job
from haustra_dicom.pixels.frames import Frames, open_frames
from haustra_workers.indexing.key_frames import KeyFrameProgress

log = logging.getLogger(__name__)

_TOLERANCE = 0.01
"""Headers often miscount a little, since their writers multiply a duration by a rate."""


def choose_key_frames(archive: Archive, batch: Batch, job: Job, deadline: float) -> None:
    """Work until a moment of `time.monotonic`."""
    assert job.sha256 and job.instance_id
    progress = KeyFrameProgress.model_validate_json(job.key_frame_progress or "{}")
    count, crashing, broken = None, None, None
    try:
        with open_frames(archive.files.path(job.sha256)) as frames:
            if not job.skip_next_frame:
                stretches = 1 if job.recently_crashed else job_queue.MOST_FRAMES
                count = _advance(progress, frames, stretches, deadline)
            elif frames.prepare(deadline):
                crashing = progress.pass_over(frames)
                progress.trouble = progress.trouble or completion.crash_message(crashing)
                broken = progress.trouble if job.last_chance else None
            else:
                broken = completion.crash_message(range(1, 2))
    except InvalidInputError as error:
        broken = str(error)

    with archive.database.write() as connection:
        if count is None and not broken:
            completion.save_key_frame_progress(
                connection, batch, job, progress.model_dump_json().encode(), crashing
            )
            return
        key_frames = progress.finish()
        if trouble := broken or progress.trouble:
            log.warning("Object %s failed: %s", job.sha256, trouble)
        if completion.settle_key_frames(connection, batch, job, trouble, crashing):
            clips.add_key_frames(connection, job.instance_id, key_frames, count or job.frame_count)


def _advance(
    progress: KeyFrameProgress, frames: Frames, stretches: int, deadline: float
) -> int | None:
    """The number of frames, once all are considered."""
    if not frames.prepare(deadline):
        return None
    for _ in range(stretches):
        if progress.next <= frames.count:
            progress.advance(frames)
        if time.monotonic() > deadline:
            break
    if progress.next <= frames.count:
        return None
    if frames.count < min(frames.claimed * (1 - _TOLERANCE), frames.claimed - 2):
        progress.trouble = progress.trouble or (
            f"The pixel data ends after frame {frames.count}, of {frames.claimed} in the header."
        )
    return frames.count

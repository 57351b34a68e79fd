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


def choose(archive: Archive, batch: Batch, job: Job, deadline: float) -> None:
    """Work until a moment of `time.monotonic`."""
    assert job.sha256 and job.instance_id
    choice = KeyFrameProgress.model_validate_json(job.choice) if job.choice else KeyFrameProgress()
    count, passed, broken = None, None, None
    try:
        with open_frames(archive.files.path(job.sha256)) as frames:
            if not job.deadly:
                count = _advance(
                    choice, frames, 1 if job.careful else job_queue.MOST_FRAMES, deadline
                )
            elif frames.prepare(deadline):
                passed = choice.pass_over(frames)
                choice.trouble = choice.trouble or completion.deaths_on(passed)
                broken = choice.trouble if job.last_chance else None
            else:
                broken = completion.deaths_on(range(1, 2))
    except InvalidInputError as error:
        broken = str(error)

    with archive.database.write() as connection:
        if count is None and not broken:
            completion.settle_turn(
                connection, batch, job, choice.model_dump_json().encode(), passed
            )
            return
        chosen = choice.finish()
        if trouble := broken or choice.trouble:
            log.warning("Object %s failed: %s", job.sha256, trouble)
        if completion.settle_choice(connection, batch, job, trouble, passed):
            clips.record_choice(connection, job.instance_id, chosen, count or job.frame_count)


def _advance(
    choice: KeyFrameProgress, frames: Frames, stretches: int, deadline: float
) -> int | None:
    """The number of frames, once all are considered."""
    if not frames.prepare(deadline):
        return None
    for _ in range(stretches):
        if choice.next <= frames.count:
            choice.advance(frames)
        if time.monotonic() > deadline:
            break
    if choice.next <= frames.count:
        return None
    if frames.count < min(frames.claimed * (1 - _TOLERANCE), frames.claimed - 2):
        choice.trouble = choice.trouble or (
            f"The pixel data ends after frame {frames.count}, of {frames.claimed} in the header."
        )
    return frames.count

"""Playing a clip. Each second is encoded as it is asked for, and kept nowhere."""

import math
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from flask import Blueprint, Response

from haustra.audit.audit_log import Action
from haustra.catalog import clips
from haustra.catalog.lookup import FrameKey, InstanceEntry, find_frame
from haustra.errors import InvalidInputError
from haustra.jobs import completion
from haustra_dicom.pixels.frames import Frames, open_frames
from haustra_server.web.auditing import recorded_as
from haustra_server.web.context import archive

_USUAL_RATE = 25
_FASTEST = 30.5

blueprint = Blueprint("playback", __name__)


@dataclass(frozen=True)
class Playback:
    frames: int
    rate: float
    step: int
    """Of a fast video, only every so many frames are played."""
    length: int
    """The frames that a segment spans."""

    @classmethod
    def of(cls, frames: Frames, count: int) -> "Playback":
        rate = frames.rate or _USUAL_RATE
        step = math.ceil(rate / _FASTEST)
        return cls(count, rate, step, step * math.ceil(rate / step))


def playback_of(connection: sa.Connection, instance: InstanceEntry) -> Playback | None:
    if clips.is_clip(connection, instance.id):
        with (
            suppress(InvalidInputError),
            open_frames(archive().files.path(instance.sha256)) as frames,
        ):
            return Playback.of(frames, instance.frame_count)
    return None


@blueprint.get("/frames/<frame:frame>/segment.mp4")
@recorded_as(Action.VIEW, "video")
def segment(frame: FrameKey) -> Response:
    """The segment that begins at this frame."""
    from haustra_server.viewer import video_segments

    with archive().database.read() as connection:
        instance = find_frame(connection, frame)
        crashing = completion.crashing_frames(connection, instance.id)
    with open_frames(archive().files.path(instance.sha256)) as frames:
        plan = Playback.of(frames, instance.frame_count)
        numbers = range(frame.number, min(frame.number + plan.length, plan.frames + 1), plan.step)
        data = video_segments.segment(frames, numbers, plan.rate, crashing)
    return Response(data, mimetype="video/mp4")

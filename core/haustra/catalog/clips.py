"""Clips: videos and long multi-frame objects, of which only key frames are indexed."""

import json
from collections.abc import Iterable

import sqlalchemy as sa

from haustra.db.schema import instances, lesion_frames

SHORT = 64
"""A multi-frame object of up to this many frames keeps them all."""
MAX_FRAMES = 1_000_000
"""Four and a half hours at 60 frames a second."""

# MPEG-2, H.264 and HEVC are ….100 to ….108 (PS3.6 Table A-1).
IS_CLIP = instances.c.transfer_syntax.like("1.2.840.10008.1.2.4.10_%") | (
    instances.c.frame_count > SHORT
)


def is_clip(connection: sa.Connection, instance_id: int) -> bool:
    return bool(connection.scalar(sa.select(IS_CLIP).where(instances.c.id == instance_id)))


def parse(key_frames: str | None) -> list[int]:
    """The numbers in a value of `instances.key_frames`."""
    return json.loads(key_frames) if key_frames else []


def key_frames(connection: sa.Connection, instance_id: int) -> list[int]:
    """In order. There are none until they are chosen."""
    return parse(connection.scalar(sa.select(instances.c.key_frames).filter_by(id=instance_id)))


def add_key_frames(
    connection: sa.Connection, instance_id: int, numbers: Iterable[int], frame_count: int
) -> None:
    """Key frames are only ever added, so that no lesion or verdict loses its frame.

    `frame_count` is what the pixel data holds, whatever the header says.
    """
    known = connection.scalar(
        sa.select(instances.c.key_frames).filter_by(id=instance_id).with_for_update(key_share=True)
    )
    marked = connection.scalars(
        sa.select(lesion_frames.c.number).filter_by(instance_id=instance_id)
    )
    listed = json.dumps(sorted({*parse(known), *marked, *numbers}), separators=(",", ":"))
    update = instances.update().filter_by(id=instance_id)
    connection.execute(update.values(key_frames=listed, frame_count=frame_count))

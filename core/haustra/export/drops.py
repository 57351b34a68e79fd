"""Frames that an admin dropped in a review. What kept one out of that export holds for all."""

import sqlalchemy as sa

from haustra.catalog.lookup import FrameKey
from haustra.db.schema import dropped_frames, export_frames, exports
from haustra.export.states import State

DROPPED = "an admin dropped it in review"

_WAS_DROPPED = export_frames.c.left_out.is_(None) & sa.exists().where(
    dropped_frames.c.instance_id == export_frames.c.instance_id,
    dropped_frames.c.number == export_frames.c.number,
)


def remember(connection: sa.Connection, frame: FrameKey) -> None:
    """Drop a frame from later exports, and from those in review. Needs the catalogue lock."""
    forget(connection, frame)
    connection.execute(dropped_frames.insert(), frame._asdict())
    in_review = sa.select(exports.c.id).filter_by(state=State.IN_REVIEW)
    offered = export_frames.update().filter_by(**frame._asdict(), left_out=None)
    connection.execute(
        offered.where(export_frames.c.export_id.in_(in_review)).values(overruled=True)
    )


def forget(connection: sa.Connection, frame: FrameKey) -> None:
    connection.execute(dropped_frames.delete().filter_by(**frame._asdict()))


def mark_for_review(connection: sa.Connection, export_id: int) -> None:
    """Have a review begin with these frames dropped. Its admin may still keep them."""
    frames = export_frames.update().filter_by(export_id=export_id).where(_WAS_DROPPED)
    connection.execute(frames.values(overruled=True))


def leave_out(connection: sa.Connection, export_id: int) -> None:
    """For an export that has no review."""
    frames = export_frames.update().filter_by(export_id=export_id).where(_WAS_DROPPED)
    connection.execute(frames.values(left_out=DROPPED))

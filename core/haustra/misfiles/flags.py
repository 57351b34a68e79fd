"""Raising, listing and dismissing flags."""

from dataclasses import dataclass

import sqlalchemy as sa

from haustra.catalog.headers import FrameRef
from haustra.db.engine import Now
from haustra.db.schema import features, instances, misfiles
from haustra.errors import NotFoundError


@dataclass(frozen=True)
class Misfile:
    id: int
    first: FrameRef
    """The frame that was received first. Either may be the one under the wrong patient."""
    second: FrameRef
    found_at: float


def open_misfiles(connection: sa.Connection, limit: int, offset: int = 0) -> list[Misfile]:
    """The flags that nobody has dismissed, oldest first."""
    a, b = instances.alias(), instances.alias()
    rows = connection.execute(
        sa.select(
            *misfiles.c["id", "found_at"],
            *(a.c.uid, misfiles.c.first_number, a.c.sha256),
            *(b.c.uid, misfiles.c.second_number, b.c.sha256),
        )
        .join_from(misfiles, a, a.c.id == misfiles.c.first_instance_id)
        .join(b, b.c.id == misfiles.c.second_instance_id)
        .where(misfiles.c.dismissed_at.is_(None))
        .order_by(misfiles.c.id)
        .limit(limit)
        .offset(offset)
    )
    return [Misfile(r[0], FrameRef(*r[2:5]), FrameRef(*r[5:8]), r[1]) for r in rows]


def dismiss(connection: sa.Connection, id: int, by: str) -> None:
    """Close a flag for good, in the name of whoever reviewed it."""
    still_open = (misfiles.c.id == id) & misfiles.c.dismissed_at.is_(None)
    update = misfiles.update().where(still_open).values(dismissed_by=by, dismissed_at=Now())
    if not connection.execute(update).rowcount:
        raise NotFoundError("There is no such open flag")


def flag(connection: sa.Connection, feature_ids: list[int]) -> None:
    """Flag two frames, unless one is gone or the later one has been flagged before."""
    frames = connection.execute(
        sa.select(*features.c["instance_id", "number"])
        .where(features.c.id.in_(feature_ids))
        .order_by(features.c.instance_id)
    ).all()
    if len(frames) < 2:
        return
    first = {"first_instance_id": frames[0].instance_id, "first_number": frames[0].number}
    second = {"second_instance_id": frames[1].instance_id, "second_number": frames[1].number}
    if not connection.scalar(sa.select(misfiles.c.id).filter_by(**second)):
        connection.execute(misfiles.insert().values(found_at=Now()), first | second)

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
    first, second = instances.alias(), instances.alias()
    rows = connection.execute(
        sa.select(
            misfiles,
            first.c.uid.label("first_uid"),
            first.c.sha256.label("first_sha256"),
            second.c.uid.label("second_uid"),
            second.c.sha256.label("second_sha256"),
        )
        .join_from(misfiles, first, first.c.id == misfiles.c.first_instance_id)
        .join(second, second.c.id == misfiles.c.second_instance_id)
        .where(misfiles.c.dismissed_at.is_(None))
        .order_by(misfiles.c.id)
        .limit(limit)
        .offset(offset)
    )
    return [
        Misfile(
            id=row.id,
            first=FrameRef(row.first_uid, row.first_number, row.first_sha256),
            second=FrameRef(row.second_uid, row.second_number, row.second_sha256),
            found_at=row.found_at,
        )
        for row in rows
    ]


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

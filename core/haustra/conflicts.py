"""Settling objects that share a SOP Instance UID and differ in content."""

import sqlalchemy as sa

from haustra import audit, erasure
from haustra.archive import Archive
from haustra.audit import Action, Actor
from haustra.catalog import OPEN_CONFLICT
from haustra.database import Database
from haustra.errors import NotFoundError, StaleError
from haustra.removal import Deleted, drop_if_empty, rearranging, take_out
from haustra.schema import instances, series, studies

_FILED = sa.select(instances, studies.c.patient_id, studies.c.uid.label("study_uid")).select_from(
    instances.join(series).join(studies)
)


def keep_both(database: Database, who: Actor, instance_id: int) -> None:
    """Take the later of two objects off the review. Its UID alone still means the first."""
    with database.write() as connection:
        row = connection.execute(_FILED.where(instances.c.id == instance_id, OPEN_CONFLICT)).first()
        if not row:
            raise NotFoundError("There is no such open conflict")
        audit.record_in(connection, who, Action.EDIT, [row.study_uid], "UID conflict, both kept")
        accept = instances.update().filter_by(id=instance_id).values(conflict_accepted=True)
        connection.execute(accept)


def discard(archive: Archive, who: Actor, instance_id: int) -> Deleted:
    """Delete one of the objects that share a UID, but never the last."""
    with rearranging(archive.database) as connection:
        row = connection.execute(_FILED.where(instances.c.id == instance_id)).first()
        if not row:
            raise NotFoundError("There is no such instance")
        others = sa.exists().where(instances.c.uid == row.uid, instances.c.id != row.id)
        if not connection.scalar(sa.select(others)):
            raise StaleError("No other object has this UID, so nothing was deleted")
        audit.record_in(connection, who, Action.DELETE, [row.study_uid], "UID conflict, 1 object")
        erasure.schedule(connection, [row.sha256])
        take_out(connection, sa.select(sa.literal(row.id, sa.BigInteger)))
        drop_if_empty(connection, row.patient_id)
    return Deleted(1, erasure.finish(archive))

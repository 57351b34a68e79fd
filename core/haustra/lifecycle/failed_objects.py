"""Settling objects that could not be indexed, and that no retry will mend."""

from typing import Any

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog.lookup import SERVING
from haustra.db.engine import Database
from haustra.db.schema import instances, jobs, lesion_frames, lesions, series, studies
from haustra.errors import InvalidInputError, StaleError
from haustra.lifecycle import purge
from haustra.lifecycle.deletion import Deleted, drop_if_empty, instances_of, rearranging, take_out


def dismiss(database: Database, who: Actor, instance_id: int) -> None:
    """Take a failed object off the review. It stays stored, and stays marked in its study."""
    with database.write() as connection:
        row = _failed(connection, instance_id)
        audit_log.record_in(
            connection, who, Action.EDIT, [row.study_uid], "failed object dismissed"
        )
        update = instances.update().filter_by(id=instance_id)
        connection.execute(update.values(failure_dismissed=True))


def discard(archive: Archive, who: Actor, instance_id: int) -> Deleted:
    """Delete a failed object, unless a lesion or its mark would go with it."""
    with rearranging(archive.database) as connection:
        row = _failed(connection, instance_id)
        is_marked = sa.exists().where(lesion_frames.c.instance_id == instance_id)
        others = instances_of(studies.c.id == row.study_id).where(instances.c.id != instance_id)
        has_lesions = sa.exists().where(lesions.c.study_id == row.study_id)
        if connection.scalar(sa.select(is_marked | (has_lesions & ~others.exists()))):
            raise InvalidInputError(
                "A recorded lesion depends on this object, so nothing was deleted. Dismiss the "
                "object, or remove the lesion from it first"
            )
        audit_log.record_in(connection, who, Action.DELETE, [row.study_uid], "failed, 1 object")
        purge.schedule(connection, [row.sha256])
        take_out(connection, sa.select(sa.literal(instance_id, sa.BigInteger)))
        drop_if_empty(connection, row.patient_id)
    return Deleted(1, purge.finish(archive))


def _failed(connection: sa.Connection, instance_id: int) -> sa.Row[Any]:
    row = connection.execute(
        sa.select(instances.c.sha256, series.c.study_id, studies.c.patient_id)
        .add_columns(studies.c.uid.label("study_uid"))
        .select_from(instances.join(series).join(studies).join(jobs))
        .where(instances.c.id == instance_id)
        .where(jobs.c.version_id == SERVING, jobs.c.error.is_not(None))
    ).first()
    if not row:
        raise StaleError("The object is not among the failed ones, so nothing was changed")
    return row

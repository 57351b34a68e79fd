"""Settling objects that share a SOP Instance UID and differ in content."""

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog.lookup import OPEN_CONFLICT, FrameKey, InstanceEntry, list_instances
from haustra.db.engine import Database
from haustra.db.schema import instances, series, studies, verdicts
from haustra.errors import NotFoundError, StaleError
from haustra.lesions.transfer import transfer_lesions
from haustra.lifecycle import purge
from haustra.lifecycle.deletion import Deleted, drop_if_empty, rearranging, take_out

_FILED = sa.select(instances, studies.c.patient_id, studies.c.uid.label("study_uid")).select_from(
    instances.join(series).join(studies)
)


def keep_both(database: Database, who: Actor, instance_id: int) -> None:
    """Take the later of two objects off the review. Its UID alone still means the first."""
    with database.write() as connection:
        row = connection.execute(_FILED.where(instances.c.id == instance_id, OPEN_CONFLICT)).first()
        if not row:
            raise NotFoundError("There is no such open conflict")
        audit_log.record_in(
            connection, who, Action.EDIT, [row.study_uid], "UID conflict, both kept"
        )
        accept = instances.update().filter_by(id=instance_id).values(conflict_accepted=True)
        connection.execute(accept)


def discard(archive: Archive, who: Actor, instance_id: int) -> Deleted:
    """Delete one of the objects that share a UID, but never the last.

    What clinicians recorded on it goes to the one that stays, or of several to the nearest.
    """
    with rearranging(archive.database) as connection:
        row = connection.execute(_FILED.where(instances.c.id == instance_id)).first()
        if not row:
            raise NotFoundError("There is no such instance")
        others = _FILED.where(instances.c.uid == row.uid, instances.c.id != row.id).order_by(
            studies.c.patient_id != row.patient_id, studies.c.uid != row.study_uid, instances.c.id
        )
        if not (other := connection.execute(others).first()):
            raise StaleError("No other object has this UID, so nothing was deleted")
        audit_log.record_in(
            connection, who, Action.DELETE, [row.study_uid], "UID conflict, 1 object"
        )
        [leaving] = list_instances(connection, instances.c.id == row.id, limit=1)
        [heir] = list_instances(connection, instances.c.id == other.id, limit=1)
        if count := transfer_lesions(connection, leaving, heir):
            detail = f"{count} lesions taken over from a deleted object"
            audit_log.record_in(connection, who, Action.EDIT, [other.study_uid], detail)
        _transfer_verdicts(connection, leaving, heir)
        purge.schedule(connection, [row.sha256])
        take_out(connection, sa.select(sa.literal(row.id, sa.BigInteger)))
        drop_if_empty(connection, row.patient_id)
    return Deleted(1, purge.finish(archive))


def is_disputed(database: Database, study_uid: str) -> bool:
    """Whether the review shows an object of this study under two patients."""
    other = _FILED.subquery()
    disputed = _FILED.join(other, other.c.uid == instances.c.uid).where(
        studies.c.uid == study_uid, OPEN_CONFLICT, other.c.patient_id != studies.c.patient_id
    )
    with database.read() as connection:
        return connection.execute(disputed.limit(1)).first() is not None


def _transfer_verdicts(
    connection: sa.Connection, leaving: InstanceEntry, heir: InstanceEntry
) -> None:
    """One that compares the two objects, or is about a frame that the heir lacks, has no use."""
    pair = verdicts.c["first_instance_id", "first_number", "second_instance_id", "second_number"]
    about = (pair.first_instance_id == leaving.id) | (pair.second_instance_id == leaving.id)
    for verdict in connection.execute(sa.select(verdicts).where(about)).all():
        frames = [
            FrameKey(verdict.first_instance_id, verdict.first_number),
            FrameKey(verdict.second_instance_id, verdict.second_number),
        ]
        if any(one.instance_id == leaving.id and one.number > heir.frame_count for one in frames):
            continue
        first, second = sorted(
            FrameKey(heir.id, one.number) if one.instance_id == leaving.id else one
            for one in frames
        )
        if first != second:
            moved = dict(zip(pair.keys(), [*first, *second], strict=True))
            connection.execute(verdicts.update().filter_by(id=verdict.id).values(moved))

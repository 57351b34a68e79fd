"""Deleting patients, studies and objects.

One transaction takes the rows out of every answer, and notes what `purge` must clear after it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from haustra import export
from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog import change_log
from haustra.db.engine import Database, Lock
from haustra.db.revisions import require_revision
from haustra.db.schema import (
    aliases,
    audit_events,
    instances,
    patients,
    rejection_notes,
    series,
    studies,
    withheld,
)
from haustra.errors import NotFoundError, StaleError
from haustra.lifecycle import purge

Condition = sa.ColumnElement[bool]

DELETED_WHOLE_EXAMS = sa.and_(
    audit_events.c.action == Action.DELETE.value,
    audit_events.c.detail.startswith("a patient,") | audit_events.c.detail.startswith("an exam,"),
)
"""Of an audit event: whether `forget` recorded it, and not a deletion of one object."""


@dataclass(frozen=True)
class Deleted:
    objects: int
    cleared: bool
    """False while a file, cache or freed page is left. The server clears it within minutes."""


@contextmanager
def rearranging(database: Database) -> Iterator[sa.Connection]:
    """A transaction during which no object arrives and no worker commits.

    So every feature of the instances that it changes is one that it can see and log.
    """
    with database.write(Lock.CATALOGUE) as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.text("LOCK TABLE jobs IN EXCLUSIVE MODE"))
        yield connection


def delete_patient(
    archive: Archive,
    who: Actor,
    patient_key: int,
    objects: int | None = None,
    revision: int | None = None,
) -> Deleted:
    """Delete all that is held of a patient.

    `objects` is the number that the admin agreed to. With any other, nothing is deleted.
    """
    with rearranging(archive.database) as connection:
        current = connection.scalar(sa.select(patients.c.revision).filter_by(id=patient_key))
        if current is None:
            raise NotFoundError("There is no such patient")
        require_revision("patient's record", current, revision)
        count = forget(connection, who, patient_key, None, "a patient")
        require_count(count, objects)
    return Deleted(count, purge.finish(archive))


def delete_study(
    archive: Archive, who: Actor, study_id: int, objects: int | None = None
) -> Deleted:
    """As `delete_patient`, for one study. A patient goes with their last study."""
    with rearranging(archive.database) as connection:
        study = connection.execute(sa.select(studies).filter_by(id=study_id)).first()
        if not study:
            raise NotFoundError("There is no such exam")
        count = forget(connection, who, study.patient_id, study.uid, "an exam")
        require_count(count, objects)
    return Deleted(count, purge.finish(archive))


def forget(
    connection: sa.Connection, who: Actor, patient_key: int, study_uid: str | None, detail: str
) -> int:
    """Delete a patient's study, or with None all of them, with its rejected objects and notes.

    It needs `rearranging`, and `purge.finish` after the commit.
    """
    theirs = files_of(patient_key, study_uid).subquery()
    files = connection.execute(sa.select(theirs.c.sha256, theirs.c.study_uid)).all()
    study_uids = (file.study_uid for file in files)
    audit_log.record_in(
        connection, who, Action.DELETE, study_uids, f"{detail}, {len(files)} objects"
    )
    purge.schedule(connection, [file.sha256 for file in files])

    def within(column: sa.ColumnElement[str]) -> Condition:
        return sa.true() if study_uid is None else column == study_uid

    notes = rejection_notes.c.patient_id == patient_key
    of_notes = withheld.c.note_id.in_(sa.select(rejection_notes.c.id).where(notes))
    connection.execute(withheld.delete().where(of_notes, within(withheld.c.study_uid)))
    connection.execute(rejection_notes.delete().where(notes, _is_spent(study_uid)))
    if study_uid:
        connection.execute(aliases.delete().filter_by(patient_id=patient_key, study_uid=study_uid))
    take_out(
        connection, instances_of((studies.c.patient_id == patient_key) & within(studies.c.uid))
    )
    drop_if_empty(connection, patient_key)
    return len(files)


def files_of(patient_key: int, study_uid: str | None = None) -> sa.CompoundSelect[str, int, str]:
    """The `sha256`, `size` and `study_uid` of each file that `forget` would delete."""
    stored = sa.select(*instances.c["sha256", "size"], studies.c.uid.label("study_uid"))
    stored = stored.select_from(instances.join(series).join(studies))
    rejected = sa.select(*withheld.c["sha256", "size", "study_uid"]).join(rejection_notes)
    notes = sa.select(*rejection_notes.c["sha256", "size", "study_uid"])
    if study_uid is not None:
        stored = stored.where(studies.c.uid == study_uid)
        rejected = rejected.where(withheld.c.study_uid == study_uid)
    theirs = rejection_notes.c.patient_id == patient_key
    return sa.union_all(
        stored.where(studies.c.patient_id == patient_key),
        rejected.where(theirs),
        notes.where(theirs, _is_spent(study_uid)),
    )


def instances_of(which: Condition) -> sa.Select[int]:
    """The ids of the instances in the studies that fit a condition on `studies`."""
    wanted = sa.select(instances.c.id).select_from(instances.join(series).join(studies))
    return wanted.where(which).correlate(None)


def take_out(connection: sa.Connection, instance_ids: sa.Select[int]) -> None:
    """Remove instances from the catalogue, the index and exports, but not their files.

    Series and studies that are left empty go too. It needs `rearranging`.
    """
    leaving = instances.c.id.in_(instance_ids)
    places = sa.select(series.c.id, series.c.study_id).join(instances).where(leaving).distinct()
    parents = connection.execute(places).all()
    later = instances.alias()
    repeated = sa.exists().where(later.c.uid == instances.c.uid, later.c.conflict)
    shared = set(connection.scalars(sa.select(instances.c.uid).where(leaving, repeated)))

    export.withdraw(connection, instance_ids=instance_ids)
    change_log.record_instances(connection, instance_ids)
    connection.execute(instances.delete().where(leaving))
    for series_id, study_id in parents:
        _drop_childless(connection, series, series_id, instances.c.series_id)
        _drop_childless(connection, studies, study_id, series.c.study_id)
    for uid in shared:  # The earliest that is left now has the UID by right.
        first = sa.select(sa.func.min(later.c.id)).where(later.c.uid == uid).scalar_subquery()
        connection.execute(instances.update().filter_by(id=first).values(conflict=False))


def drop_if_empty(connection: sa.Connection, patient_key: int) -> None:
    """Remove a patient of whom nothing is held any more."""
    name = sa.select(*patients.c["issuer", "identifier"]).filter_by(id=patient_key)
    issuer, identifier = connection.execute(name).one()
    _drop_childless(
        connection, patients, patient_key, studies.c.patient_id, rejection_notes.c.patient_id
    )
    release_first(connection, issuer, identifier)


def release_first(connection: sa.Connection, issuer: str, identifier: str) -> None:
    """Only those who came after the first with an ID are held, and the first may have gone."""
    first = sa.select(sa.func.min(patients.c.id)).filter_by(issuer=issuer, identifier=identifier)
    free = patients.update().where(patients.c.id == first.correlate(None).scalar_subquery())
    connection.execute(free.where(patients.c.held).values(held=False))


def require_count(count: int, agreed: int | None) -> None:
    if agreed not in (None, count):
        raise StaleError(f"This would delete {count} objects, not {agreed}. Nothing was deleted")


def _is_spent(study_uid: str | None) -> Condition:
    """Whether a note goes with a study. It stays while it withholds objects of another."""
    if study_uid is None:
        return sa.true()
    others = withheld.c.note_id == rejection_notes.c.id, withheld.c.study_uid != study_uid
    return (rejection_notes.c.study_uid == study_uid) & ~sa.exists().where(*others)


def _drop_childless(
    connection: sa.Connection, table: sa.Table, row_id: int, *references: sa.ColumnElement[int]
) -> None:
    childless = (~sa.exists().where(reference == row_id) for reference in references)
    connection.execute(table.delete().where(table.c.id == row_id, *childless))

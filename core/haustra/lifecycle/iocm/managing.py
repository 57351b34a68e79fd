"""What an admin does with notes: list them, undo one, or erase what one withholds."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.db.engine import Database, Lock, Selection
from haustra.db.schema import patients, rejection_notes, rejections, withheld
from haustra.errors import NotFoundError
from haustra.lifecycle import purge
from haustra.lifecycle.deletion import Deleted, require_count
from haustra.lifecycle.iocm.applying import NAMED, STANDING, Reason


@dataclass(frozen=True)
class NoteEntry:
    id: int
    received_at: datetime
    reason: Reason
    source: str
    study_instance_uid: str
    patient_key: int
    patient_id: str
    patient_name: str
    undone_by: str | None
    named: int
    """The objects that the note names."""
    withheld: int
    """The files that it keeps out of every answer."""
    stored: int
    """Named objects that are in the answers: the note is undone, or they are another patient's."""


def _count(source: sa.FromClause, note_id: sa.ColumnElement[int]) -> sa.ScalarSelect[int]:
    counted = sa.select(sa.func.count()).select_from(source).where(note_id == rejection_notes.c.id)
    return counted.correlate(rejection_notes).scalar_subquery()


_NOTES: Selection = sa.select(
    *rejection_notes.c["id", "received_at", "reason", "source", "undone_by"],
    rejection_notes.c.study_uid.label("study_instance_uid"),
    rejection_notes.c.patient_id.label("patient_key"),
    patients.c.identifier.label("patient_id"),
    patients.c.name.label("patient_name"),
    _count(rejections, rejections.c.note_id).label("named"),
    _count(withheld, withheld.c.note_id).label("withheld"),
    _count(NAMED, rejections.c.note_id).label("stored"),
).join_from(rejection_notes, patients)


def list_notes(connection: sa.Connection, limit: int, offset: int = 0) -> list[NoteEntry]:
    """Newest first."""
    return _read(
        connection, _NOTES.order_by(rejection_notes.c.id.desc()).limit(limit).offset(offset)
    )


def find_note(connection: sa.Connection, note_id: int) -> NoteEntry:
    if found := _read(connection, _NOTES.where(rejection_notes.c.id == note_id)):
        return found[0]
    raise NotFoundError("There is no such rejection note")


def mark_undone(database: Database, who: Actor, note_id: int) -> None:
    """End a note's effect. Its objects are then due to be taken in again."""
    with database.write(Lock.CATALOGUE) as connection:
        note = find_note(connection, note_id)
        undo = rejection_notes.update().where(rejection_notes.c.id == note_id, STANDING)
        if connection.execute(undo.values(undone_by=who.name)).rowcount:
            detail = f"note {note_id} undone, {note.withheld} objects"
            audit_log.record_in(connection, who, Action.REJECT, [note.study_instance_uid], detail)


def next_to_readmit(database: Database, after: int = 0) -> sa.Row[*tuple[Any, ...]] | None:
    """A row of `withheld` whose note is undone, with the note's `patient_id`."""
    due = sa.select(withheld, rejection_notes.c.patient_id).join(rejection_notes).where(~STANDING)
    with database.read() as connection:
        following = due.where(withheld.c.id > after).order_by(withheld.c.id)
        return connection.execute(following.limit(1)).first()


def erase_withheld(
    archive: Archive, who: Actor, note_id: int, objects: int | None = None
) -> Deleted:
    """Delete the files that a note withholds. The note goes on rejecting."""
    with archive.database.write(Lock.CATALOGUE) as connection:
        find_note(connection, note_id)
        erase = withheld.delete().filter_by(note_id=note_id)
        files = connection.execute(erase.returning(*withheld.c["sha256", "study_uid"])).all()
        require_count(len(files), objects)
        detail = f"rejected by note {note_id}, {len(files)} objects"
        audit_log.record_in(connection, who, Action.DELETE, (f.study_uid for f in files), detail)
        purge.schedule(connection, [file.sha256 for file in files])
    return Deleted(len(files), purge.finish(archive))


def _read(connection: sa.Connection, wanted: Selection) -> list[NoteEntry]:
    notes = []
    for row in connection.execute(wanted):
        fields = row._asdict()
        fields["received_at"] = datetime.fromtimestamp(row.received_at, UTC)
        fields["reason"] = Reason(row.reason)
        notes.append(NoteEntry(**fields))
    return notes

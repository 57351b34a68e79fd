"""Undoing a rejection note: its objects come in again by the way that all objects come."""

import logging
import shutil
from contextlib import closing
from typing import IO, Any, cast

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit.audit_log import Actor
from haustra.catalog import patient_aliases
from haustra.catalog.stored_files import is_intact
from haustra.db.schema import instances, rejection_notes, series, studies, withheld
from haustra.errors import InvalidInputError, UnavailableError
from haustra.jobs.job_queue import Priority
from haustra.lifecycle import purge
from haustra.lifecycle.deletion import drop_if_empty, rearranging, take_out
from haustra.lifecycle.iocm import withheld_lesions
from haustra.lifecycle.iocm.managing import mark_undone, next_to_readmit
from haustra_dicom.objects.header import read_header
from haustra_dicom.objects.receive import receive

log = logging.getLogger(__name__)


def undo_note(archive: Archive, who: Actor, note_id: int) -> None:
    mark_undone(archive.database, who, note_id)
    if causes := readmit(archive).get(note_id):
        raise UnavailableError(
            f"The note is undone, but {len(causes)} objects stay withheld. {causes[0]}. Mend "
            "that, and undo it again"
        )


def readmit(archive: Archive) -> dict[int, list[str]]:
    """Take in what undone notes still withhold. The housekeeper finishes an interrupted run.

    An object that cannot come in stays withheld. Returns the causes, by note.
    """
    causes: dict[int, list[str]] = {}
    last = 0
    while row := next_to_readmit(archive.database, after=last):
        archive.require_folder()
        last = row.id
        try:
            _receive(archive, row)
        except InvalidInputError as error:
            log.error("The rejected object %s cannot be brought back: %s", row.sha256, error)
            causes.setdefault(row.note_id, []).append(str(error))
        else:
            _settle(archive, row)
    return causes


def _receive(archive: Archive, row: sa.Row[Any]) -> None:
    path = archive.files.path(row.sha256)
    if not is_intact(path, row.sha256):
        raise InvalidInputError(f"{path} is missing, damaged or cannot be read")
    said = read_header(path).patient
    with archive.database.read() as connection:
        issuer = patient_aliases.issuer_of(connection, row.patient_id, said.identifier)
    with path.open("rb") as file, closing(archive.files.spool()) as spool:
        shutil.copyfileobj(file, cast(IO[bytes], spool))
        receive(archive, spool, source=row.source, priority=Priority.BACKFILL, issuer=issuer)


def _settle(archive: Archive, row: sa.Row[Any]) -> None:
    with rearranging(archive.database) as connection:
        stored = sa.select(instances.c.id).filter_by(sha256=row.sha256)
        # Another note may withhold it now, and then the row is that note's.
        if connection.execute(withheld.delete().filter_by(id=row.id, note_id=row.note_id)).rowcount:
            withheld_lesions.restore(connection, row)
        elif not connection.scalar(sa.select(rejection_notes.c.id).filter_by(id=row.note_id)):
            _take_back(connection, stored)
        if not connection.scalar(stored):  # A second copy of an object that is stored, perhaps.
            purge.schedule(connection, [row.sha256])


def _take_back(connection: sa.Connection, stored: sa.Select[int]) -> None:
    """The patient was deleted while the object was on its way in."""
    owner = sa.select(studies.c.patient_id).select_from(instances.join(series).join(studies))
    if patient_key := connection.scalar(owner.where(instances.c.id.in_(stored.correlate(None)))):
        take_out(connection, stored.correlate(None))
        drop_if_empty(connection, patient_key)

"""Letting deletions reach files that no row names, such as a killed receiver leaves."""

import logging
from pathlib import Path

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog.stored_files import held_files
from haustra.db.schema import audit_events, audit_exams, studies
from haustra.errors import InvalidInputError
from haustra.lifecycle import purge
from haustra.lifecycle.deletion import DELETED_WHOLE_EXAMS
from haustra.ops.verify.files import strays
from haustra_dicom.objects.header import read_header

log = logging.getLogger(__name__)


def erase_strays_of_deleted_studies(archive: Archive) -> None:
    """Any other such file may be the only copy of an object, and is left for `verify` to name."""
    with archive.database.read() as connection:
        held = held_files(connection)
    stored = (path for path in strays(archive, held) if path == archive.files.path(path.stem))
    if deleted := [path.stem for path in stored if _is_of_deleted_study(archive, path)]:
        with archive.database.write() as connection:
            purge.schedule(connection, deleted)
        purge.finish(archive)
        log.info("Erased %d files of deleted exams that no row named", len(deleted))


def _is_of_deleted_study(archive: Archive, path: Path) -> bool:
    """Whether its study was deleted after the file came, and nothing of that study is held."""
    try:
        study_uid, came_at = read_header(path).study.uid, path.stat().st_mtime
    except (InvalidInputError, OSError):
        return False
    was_deleted = sa.exists().where(
        audit_exams.c.study_uid == study_uid,
        audit_events.c.id == audit_exams.c.event_id,
        DELETED_WHOLE_EXAMS,
        audit_events.c.at > came_at,
    )
    is_held = sa.exists().where(studies.c.uid == study_uid)
    with archive.database.read() as connection:
        return bool(connection.scalar(sa.select(was_deleted & ~is_held)))

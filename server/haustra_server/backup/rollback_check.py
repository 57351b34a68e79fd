"""Making sure that bringing a backup up to date drops only what the archive has deleted.

An archive that was rolled back, or restored from an older backup, looks sound in itself. Its audit
trail gives it away: it lacks the backup's last event, and any record of the studies that are gone.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from haustra.audit.audit_log import Action
from haustra.catalog.stored_files import held_files, is_intact
from haustra.db.schema import audit_events, audit_exams
from haustra.errors import InvalidInputError
from haustra_dicom.objects.header import read_header
from haustra_server.backup.folder import BackupFolder

# Undoing a rejection drops a withheld file that turns out to repeat another.
_REMOVED = sa.select(
    sa.exists().where(
        audit_exams.c.study_uid == sa.bindparam("study_uid"),
        audit_events.c.id == audit_exams.c.event_id,
        audit_events.c.action.in_([Action.DELETE.value, Action.REJECT.value]),
    )
)


def require_same_history(connection: sa.Connection, backup: BackupFolder) -> None:
    """Refuse unless the archive on `connection` has grown out of the one that the backup holds."""
    held = held_files(connection)
    gone = (path for path in backup.objects.glob("??/*.dcm") if path.stem not in held)
    lost = sum(not _may_go(connection, path) for path in gone)
    has_last_event = _has_last_event(connection, backup)
    if has_last_event and not lost:
        return

    lacks = [f"{lost:,} files that it has no record of deleting"] if lost else []
    if has_last_event:
        advice = f"`haustra import {backup.objects}` takes the files in"
    else:
        lacks.append("the end of the audit trail, and so any lesion or correction of that time")
        advice = "`haustra restore` brings all of it back, into an empty archive"
    raise InvalidInputError(
        f"This archive has been rolled back, or was not restored from the backup in {backup.root}. "
        f"It lacks what that holds: {', and '.join(lacks)}. Nothing was removed from the backup, "
        f"and it is not up to date. {advice}. Until then, back up to a new folder"
    )


def _may_go(connection: sa.Connection, path: Path) -> bool:
    """Whether its study is on record as deleted, or the file has decayed beyond telling."""
    try:
        study_uid = read_header(path).study.uid
    except (InvalidInputError, OSError):
        study_uid = ""
    is_deleted = connection.scalar(_REMOVED, {"study_uid": study_uid})
    return bool(is_deleted) or not is_intact(path, path.stem)


def _has_last_event(connection: sa.Connection, backup: BackupFolder) -> bool:
    """Each backup records one before it copies the rows. Ids come round again, times do not."""
    if not (manifest := backup.manifest()):
        return True
    address = f"{backup.database(manifest.database).absolute().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as rows:
            [(id_, at)] = rows.execute("SELECT id, at FROM audit_events ORDER BY id DESC LIMIT 1")
    except sqlite3.DatabaseError:
        if is_intact(backup.database(manifest.database), manifest.database):
            raise
        return True  # Rows that no restore would take are best replaced.
    return connection.scalar(sa.select(audit_events.c.id).filter_by(id=id_, at=at)) is not None

"""Sending a finished export, for as long as it may be sent."""

from collections.abc import Iterator

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.db.engine import Now
from haustra.db.schema import exports
from haustra.errors import GoneError
from haustra.export.listing import Export
from haustra.export.snapshot import study_uids_of
from haustra.export.staging import Stage
from haustra.export.states import ON_SERVER

CHUNK_BYTES = 1 << 20


def begin(
    archive: Archive, who: Actor, export: Export, stage: Stage, span: range
) -> Iterator[bytes]:
    """Record the download, and give that span of the ZIP file's bytes."""
    if not stage.download.exists():
        raise GoneError("The export's file is no longer on the server. Start it again")
    detail = f"export {export.id}" + (f", from byte {span.start}" if span.start else "")
    with archive.database.write() as connection:
        first = exports.update().filter_by(name=export.id, downloaded_at=None)
        # A client may fetch thousands of ranges, so only the first event names every study.
        whole = connection.execute(first.values(downloaded_at=Now())).rowcount or not span.start
        study_uids = study_uids_of(connection, export.id) if whole else []
        audit_log.record_in(connection, who, Action.DOWNLOAD, study_uids, detail)
    return _chunks(archive, export, stage, span)


def _chunks(archive: Archive, export: Export, stage: Stage, span: range) -> Iterator[bytes]:
    """A file that is open outlives its deletion, so an opt-out must break the transfer off."""
    still = sa.select(exports.c.id).where(exports.c.name == export.id, ON_SERVER)
    with stage.download.open("rb") as file:
        file.seek(span.start)
        for start in span[::CHUNK_BYTES]:
            with archive.database.read() as connection:
                if not connection.scalar(still):
                    raise GoneError(f"Export {export.id} was taken off the server in mid-download")
            yield file.read(min(CHUNK_BYTES, span.stop - start))

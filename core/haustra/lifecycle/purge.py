"""Clearing what a deletion leaves outside its rows: files, caches, indexes and freed pages.

The deletion's own transaction notes the work, so the housekeeper finishes what a killed process
began.
All is cleared a second time a little later, as a request that was under way may refill a cache.
"""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from haustra import export
from haustra.archive import Archive
from haustra.batching import batches, in_turns
from haustra.catalog.stored_files import held_among
from haustra.db.deadlines import has_passed
from haustra.db.engine import Lock, Now
from haustra.db.schema import erasures
from haustra.errors import UnavailableError
from haustra.file_store import cache_path, sync_folder
from haustra.lifecycle import vacuum
from haustra.logs import log_failure

log = logging.getLogger(__name__)

_AGAIN_SECONDS = 120
_RETRY_SECONDS = 60
_AT_ONCE = 200


def schedule(connection: sa.Connection, sha256s: Collection[str]) -> None:
    """Note files whose rows this transaction deletes. Call `finish` after the commit."""
    rows = [{"sha256": sha256} for sha256 in sha256s or [""]]
    connection.execute(erasures.insert().values(at=Now(), due_at=Now() + _RETRY_SECONDS), rows)


def finish(archive: Archive) -> bool:
    """Clear away what has just been deleted. False if some is left for the housekeeper."""
    return _clear(archive, ~erasures.c.cleared_once)


def catch_up(archive: Archive) -> None:
    """The housekeeper's part: second passes, and first ones that failed or were cut short."""
    _clear(archive, has_passed(erasures.c.due_at, _AGAIN_SECONDS))


def _clear(archive: Archive, which: sa.ColumnElement[bool]) -> bool:
    with archive.database.read() as connection:
        if not (due := connection.execute(sa.select(erasures).where(which)).all()):
            return True
    try:
        archive.require_folder()
        _erase_files(archive, sorted({row.sha256 for row in due} - {""}))
        export.sweep(archive)
        if archive.index_folder.exists():
            archive.index.refresh()
        vacuum.clear(archive)
        if archive.settings.cluster:
            archive.feature_cache.clear()
    except (OSError, UnavailableError) as error:
        log_failure(log, "A deletion is not yet cleared away, and will be tried again", error)
        _change(archive, erasures.update().values(due_at=Now() + _RETRY_SECONDS), due)
        return False
    once = erasures.update().values(due_at=Now() + _AGAIN_SECONDS, cleared_once=True)
    _change(archive, once, [row for row in due if not row.cleared_once])
    _change(archive, erasures.delete(), [row for row in due if row.cleared_once])
    return True


def _change(archive: Archive, change: sa.Update | sa.Delete, rows: Sequence[Any]) -> None:
    if rows:
        with archive.database.write() as connection:
            one = change.where(erasures.c.id == sa.bindparam("row"))
            connection.execute(one, [{"row": row.id} for row in rows])


def _erase_files(archive: Archive, sha256s: list[str]) -> None:
    gone: set[str] = set()
    for some in in_turns(batches(sha256s, _AT_ONCE)):
        # Under intake's lock, an object that is sent again either has its row or not yet its file.
        with archive.database.write(Lock.CATALOGUE) as connection:
            for sha256 in some:  # Asking for each one keeps the lock, however slow the disk is.
                if not held_among(connection, [sha256]):
                    archive.files.path(sha256).unlink(missing_ok=True)
                    gone.add(sha256)
    stored = [archive.files.path(sha256) for sha256 in gone]
    cached = {cache.parent for path in stored if (cache := cache_path(path, ""))}
    for path in (path for folder in cached for path in folder.glob("*")):
        if path.name.removeprefix(".")[:64] in gone:
            path.unlink(missing_ok=True)
    for folder in {path.parent for path in stored} | cached:
        if folder.exists():
            sync_folder(folder)

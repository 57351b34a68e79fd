"""Files against rows."""

import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.batching import batches, failing
from haustra.catalog.stored_files import has_size, held_among, held_files, is_intact
from haustra.db.engine import Lock
from haustra.db.schema import erasures, instances
from haustra.ops.verify.problems import Fault, Report

Track = Callable[[Collection[str]], Iterable[str]]
"""Passes the names of files through, and may show how far they have come."""

_RETRY_SECONDS = 3600
"""A file whose receiver was killed before the commit waits for its sender to try again."""
_AT_ONCE = 500


def check_files(archive: Archive, report: Report, *, quick: bool, track: Track) -> None:
    """With `quick`, sizes stand in for checksums."""
    with archive.database.read() as connection:
        held = held_files(connection)
    report.files, report.bytes = len(held), sum(held.values())

    def is_sound(sha256: str) -> bool:
        path = archive.files.path(sha256)
        return has_size(path, held[sha256]) and (quick or is_intact(path, sha256))

    for sha256 in failing(is_sound, track(sorted(held))):
        path = archive.files.path(sha256)
        # Under this lock, it cannot be deleted and sent again between the two looks.
        with archive.database.write(Lock.CATALOGUE) as connection:
            wanted, present = held_among(connection, [sha256]), path.exists()
            uid = connection.scalar(sa.select(instances.c.uid).filter_by(sha256=sha256))
        subject = f"{path} ({uid or 'rejected, or a rejection note'})"
        if wanted and not present:
            report.note(Fault.MISSING, subject)
        elif wanted and not is_sound(sha256) and path.exists():
            report.note(Fault.DAMAGED, subject)
    report.note(Fault.STRAY, *strays(archive, held))
    report.note(Fault.EXPOSED, *_exposed(archive))


def strays(archive: Archive, held: Collection[str]) -> Iterator[Path]:
    """Files in the store that no row names, and that are not on their way in or out."""
    unknown = []
    for path in (archive.settings.data / "objects").glob("*/*"):
        if path != archive.files.path(path.stem):
            yield path
        elif path.stem not in held:
            unknown.append(path.stem)
    for some in batches(unknown, _AT_ONCE):
        leaving = sa.select(erasures.c.sha256).where(erasures.c.sha256.in_(some))
        with archive.database.read() as connection:
            known = held_among(connection, some).union(connection.scalars(leaving))
        for path in map(archive.files.path, sorted({*some} - known)):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _RETRY_SECONDS:
                    yield path


def _exposed(archive: Archive) -> Iterator[Path]:
    """A mounted folder is often open to all. Then whatever lies in it must be private."""
    data, index = archive.settings.data, archive.index_folder
    if _is_open(data):
        yield from filter(_is_open, sorted(data.iterdir()))
    if not index.is_relative_to(data) and _is_open(index.parent) and _is_open(index):
        yield index


def _is_open(path: Path) -> bool:
    try:
        return bool(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO))
    except FileNotFoundError:
        return False

"""Bringing a backup up to date, while frames arrive and are deleted."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import filelock
import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.batching import failing
from haustra.catalog.stored_files import has_size, held_files, is_intact
from haustra.errors import InvalidInputError, UnavailableError
from haustra.ops.verify.files import Track
from haustra_server.backup import rows
from haustra_server.backup.folder import BackupFolder, Manifest, copy_checked
from haustra_server.backup.rollback_check import require_same_history

_ROUNDS = 8


@dataclass(frozen=True)
class Taken:
    manifest: Manifest
    copied: int
    removed: int
    lacking: list[str]
    """Files that are missing or damaged in the archive, and of which the backup has no copy."""
    only_copies: int
    """Files that the backup has, and the data folder has lost."""


def take_backup(
    archive: Archive, who: Actor, root: Path, *, recheck: bool = False, track: Track = iter
) -> Taken:
    """Files already in the backup are known by their size, or with `recheck` by their checksum."""
    archive.require_folder()
    with _claimed(archive, root) as (backup, scratch):
        audit_log.record(archive.database, who, Action.BACKUP, detail=f"to {root}")
        sound: set[str] = set()
        copied: set[str] = set()

        def fetch(files: Mapping[str, int]) -> set[str]:
            def is_kept(sha256: str) -> bool:
                copy = backup.file(sha256)
                if not (is_intact(copy, sha256) if recheck else has_size(copy, files[sha256])):
                    if not copy_checked(archive.files.path(sha256), copy, sha256):
                        return False
                    copied.add(sha256)
                sound.add(sha256)
                return True

            return {*failing(is_kept, track(sorted(files.keys() - sound)))}

        # Files go first. So a deletion spoils the snapshot only if it takes a file that arrived
        # during this very backup, and then another snapshot is taken.
        fetch(_held_now(archive))
        for _ in range(_ROUNDS):
            (scratch / rows.DATABASE_FILE).unlink(missing_ok=True)
            taken_at = datetime.now(UTC)
            snapshot = rows.snapshot(archive.database, scratch)
            with _connected(snapshot) as connection:
                require_same_history(connection, backup)
                held = held_files(connection)
            lacking = fetch(held)
            # The second try is for a file that was deleted and has been sent again.
            if not lacking or (lacking <= _held_now(archive).keys() and lacking == fetch(held)):
                break
        else:
            raise UnavailableError("Objects kept being deleted during the backup. Try again later")

        manifest = Manifest(
            uuid=archive.identity.uuid,
            taken_at=taken_at,
            database=_seal(snapshot),
            files=len(held),
            bytes=sum(held.values()),
        )
        snapshot.replace(backup.database(manifest.database))
        backup.publish(manifest)
        removed = _prune(backup, manifest, held)
    absent = {*failing(lambda sha256: archive.files.path(sha256).exists(), held.keys() - lacking)}
    only_copies = len(absent & _held_now(archive).keys()) if absent else 0
    return Taken(manifest, len(copied & held.keys()), removed, sorted(lacking), only_copies)


@contextmanager
def _claimed(archive: Archive, root: Path) -> Iterator[tuple[BackupFolder, Path]]:
    """The backup, for this process alone, and an empty folder in it to work in."""
    data, real = archive.settings.data.resolve(), root.resolve()
    if real.is_relative_to(data) or data.is_relative_to(real):
        raise InvalidInputError("A backup and the data folder must not be inside each other")
    root.mkdir(mode=0o700, exist_ok=True)
    backup, mark = BackupFolder(root), root / f"archive-{archive.identity.uuid}"
    others = {path.name for path in root.iterdir()} - {"lost+found"}
    if others and (not mark.exists() or others & {"incoming", rows.DATABASE_FILE}):
        raise InvalidInputError(f"{root} is neither empty nor a backup of this archive")
    mark.touch(0o600)
    try:
        lock = filelock.FileLock(root / "lock", mode=0o600).acquire(blocking=False)
    except filelock.Timeout:
        raise UnavailableError(f"Another backup is being written to {root}") from None
    with lock:
        with archive.database.read() as connection:
            require_same_history(connection, backup)
        backup.objects.mkdir(mode=0o700, exist_ok=True)
        shutil.rmtree(scratch := root / "partial", ignore_errors=True)
        scratch.mkdir(mode=0o700)
        try:
            yield backup, scratch
        finally:
            shutil.rmtree(scratch)


def _held_now(archive: Archive) -> dict[str, int]:
    with archive.database.read() as connection:
        return held_files(connection)


def _connected(snapshot: Path) -> sa.Connection:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(snapshot)), poolclass=sa.NullPool
    )
    return engine.connect()


def _seal(snapshot: Path) -> str:
    with snapshot.open("rb") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()


def _prune(backup: BackupFolder, manifest: Manifest, held: Collection[str]) -> int:
    """Let deletions reach the backup, and count the files that go.

    `require_same_history` has seen to it that each is on record as deleted.
    """
    for path in backup.root.glob("database-*.sqlite"):
        if path != backup.database(manifest.database):
            path.unlink()
    spent = [path for path in backup.objects.glob("??/*") if path.stem not in held]
    for path in spent:
        path.unlink()
    return len(spent)

"""Making an archive from a backup, and moving an embedded one to PostgreSQL."""

import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from haustra.accounts import TokenKind
from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.batching import failing
from haustra.catalog.stored_files import held_files, is_intact
from haustra.db import schema
from haustra.errors import DamagedDatabaseError, InvalidInputError, NotFoundError
from haustra.export.states import State, end
from haustra.file_store import sync_folder
from haustra.ops.verify.files import Track
from haustra.settings import Settings
from haustra_migrations import upgrade
from haustra_server.backup import rows
from haustra_server.backup.folder import BackupFolder, Manifest, copy_checked, sync_tree

_NAMED = 5


@dataclass(frozen=True)
class Restored:
    manifest: Manifest
    lacking: list[str]
    """Files that are missing or damaged in the backup."""
    later: int
    """Files that were already in the data folder, and that the backup does not know."""


def restore(
    settings: Settings,
    who: Actor,
    root: Path,
    *,
    keep_files: bool = False,
    allow_damage: bool = False,
    track: Track = iter,
) -> Restored:
    """The rows come last and at once. Until then no server starts, and a new run carries on."""
    backup = BackupFolder(root)
    if not (manifest := backup.manifest()):
        raise NotFoundError(f"There is no finished backup in {root}")
    if root.resolve() == settings.data.resolve():
        raise InvalidInputError("HAUSTRA_DATA must name a new folder, and not the backup")
    archive, data = Archive(settings), settings.data
    _require_unused(archive)
    scratch = _claim(archive, manifest, keep_files)
    try:
        staged = scratch / rows.DATABASE_FILE
        if not copy_checked(backup.database(manifest.database), staged, manifest.database):
            raise InvalidInputError(f"{backup.database(manifest.database)} is missing or damaged")
        with (database := rows.upgraded(scratch)).write() as connection:
            held = held_files(connection)
            _begin_again(connection, who, manifest)
        database.engine.dispose()  # The last connection to close empties the log into the file.

        def is_restored(sha256: str) -> bool:
            path = archive.files.path(sha256)
            return is_intact(path, sha256) or copy_checked(backup.file(sha256), path, sha256)

        lacking = failing(is_restored, track(sorted(held)))
        if lacking and not allow_damage:
            raise InvalidInputError(
                f"{len(lacking)} of the backup's files are missing or damaged, such as "
                f"{', '.join(str(backup.file(sha256)) for sha256 in lacking[:_NAMED])}. Use "
                "another backup, or --allow-damage to restore the rest"
            )
        sync_tree(data / "objects")
        _install(archive, staged)
    finally:
        archive.database.engine.dispose()
        for path in scratch.iterdir():
            path.unlink()
    scratch.rmdir()
    later = sum(path.stem not in held for path in (data / "objects").glob("*/*.dcm"))
    return Restored(manifest, lacking, later)


def move_to_postgresql(settings: Settings, who: Actor) -> None:
    """The files stay where they are. The SQLite file goes, as no deletion would reach it."""
    if not settings.cluster:
        raise InvalidInputError("Set HAUSTRA_DATABASE_URL and HAUSTRA_REDIS_URL to the cluster's")
    if not (path := settings.data / rows.DATABASE_FILE).exists():
        raise NotFoundError(f"There is no embedded archive in {settings.data}")
    target = Archive(settings)
    _require_unused(target)
    rows.upgraded(settings.data).engine.dispose()
    with rows.alone_with(path) as connection:
        try:
            rows.upload(connection, target.database)
            _remove_database(path)
            audit_log.record(target.database, who, Action.RESTORE, detail="moved to PostgreSQL")
        finally:
            target.database.engine.dispose()
    if settings.index_root != settings.data / "index":
        shutil.rmtree(settings.data / "index", ignore_errors=True)


def _require_unused(archive: Archive) -> None:
    path = archive.settings.data / rows.DATABASE_FILE
    if not (archive.settings.cluster or path.exists()):
        return
    try:
        upgrade(archive.database)
        with archive.database.read() as connection:
            rows.require_unused(connection)
    except DamagedDatabaseError:
        raise InvalidInputError(f"{path} is damaged. Move it away, with its -wal file") from None
    finally:
        archive.database.engine.dispose()
    if not archive.settings.cluster:
        with rows.alone_with(path):
            pass


def _claim(archive: Archive, manifest: Manifest, keep_files: bool) -> Path:
    """Mark the data folder as this backup's, and return a folder in it to work in."""
    data = archive.settings.data
    mark, scratch = data / f"archive-{manifest.uuid}", data / "restoring"
    if archive.settings.cluster and (data / rows.DATABASE_FILE).exists():
        raise InvalidInputError(f"{data} holds an embedded archive. Give a new, empty folder")
    if any((data / "objects").glob("*/*")):
        if not mark.exists():
            raise InvalidInputError(f"{data} holds another archive. Give a new, empty folder")
        if not (keep_files or scratch.exists()):
            raise InvalidInputError(
                f"{data} is not empty. Give a new folder, or --keep-files if only the database "
                "was lost"
            )
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(mode=0o700)
    mark.touch(0o600)
    for other in {*data.glob("archive-*")} - {mark}:
        other.unlink()
    return scratch


def _begin_again(connection: sa.Connection, who: Actor, manifest: Manifest) -> None:
    """End what belonged to the processes and browsers of the time."""
    epoch = f"-{secrets.token_hex(8)}"
    connection.execute(schema.archive.update().values(epoch=epoch, has_folder=True))
    connection.execute(schema.workers.delete())
    connection.execute(schema.tokens.delete().where(schema.tokens.c.kind != TokenKind.API))
    connection.execute(schema.jobs.delete().where(schema.jobs.c.upload.is_not(None)))
    end(connection, sa.true(), State.EXPIRED, "The archive has been restored from a backup")
    detail = f"from the backup of {manifest.taken_at:%Y-%m-%d %H:%M} UTC"
    audit_log.record_in(connection, who, Action.RESTORE, detail=detail)


def _install(archive: Archive, staged: Path) -> None:
    if archive.settings.cluster:
        with rows.alone_with(staged) as connection:
            rows.upload(connection, archive.database)
        return
    _require_unused(archive)
    _remove_database(path := archive.settings.data / rows.DATABASE_FILE)
    staged.replace(path)
    sync_folder(path.parent)


def _remove_database(path: Path) -> None:
    for suffix in "", "-wal", "-shm":
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    sync_folder(path.parent)

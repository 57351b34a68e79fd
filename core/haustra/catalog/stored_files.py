"""The files that the archive keeps: instances, rejected objects and rejection notes."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

import sqlalchemy as sa

from haustra.db.schema import instances, rejection_notes, withheld

_TABLES = instances, withheld, rejection_notes


def held_files(connection: sa.Connection) -> dict[str, int]:
    """The size of every file that a row names, by its SHA-256, as of one moment."""
    every = sa.union_all(*(sa.select(*table.c["sha256", "size"]) for table in _TABLES))
    return dict(iter(connection.execute(every)))


def held_among(connection: sa.Connection, sha256s: Collection[str]) -> set[str]:
    """Those of a few thousand files at most that a row names."""
    each = (sa.select(t.c.sha256).where(t.c.sha256.in_(sha256s)) for t in _TABLES)
    return set(connection.scalars(sa.union_all(*each)))


def is_intact(path: Path, sha256: str) -> bool:
    """By what the disk holds, which the kernel's cache would otherwise stand in for."""
    try:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except OSError:
        return False


def has_size(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False

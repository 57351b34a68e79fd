"""The store of received files, kept unchanged and named by their SHA-256."""

import errno
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from haustra.errors import TooLargeError

_ABANDONED_SECONDS = 3600
_RESERVE_BYTES, _RESERVE_SHARE = 1 << 30, 0.05
_STEP_BYTES, _STEP_PIECES = 1 << 20, 1024


def reserve(disk_bytes: int) -> int:
    """What intake leaves free, so that the database can still be read, logged to and cleared."""
    return min(_RESERVE_BYTES, int(_RESERVE_SHARE * disk_bytes))


def _require_room(folder: Path) -> None:
    disk = shutil.disk_usage(folder)
    if disk.free - _STEP_BYTES < reserve(disk.total):
        raise OSError(errno.ENOSPC, "The disk is full, but for its reserve")


class Spool:
    """A file on its way in, hashed as it is written. Closing removes it unless it was kept.

    A write that fails is not raised until `flush` or `finish`, so that a receiver can read the
    rest of the message and answer with the cause.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.size = 0
        self.path = folder / os.urandom(16).hex()
        self.content: bytes | Path = self.path
        """After `flush`: the file, or all of its bytes if they were written in one step."""
        self._limit = limit
        self._digest = hashlib.sha256()
        self._error: Exception | None = None
        self._descriptor: int | None = None
        # Every system call makes the receivers' threads take turns, so pieces are gathered.
        self._gathered: list[bytes] = []
        self._written = 0
        self._is_moved = False
        try:
            _require_room(folder)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            self._error = error

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._descriptor is None:
            return
        self.size += len(data)
        try:
            if self.size > self._limit:
                raise TooLargeError(f"The object is larger than the limit of {self._limit} bytes")
            self._gathered.append(bytes(data))
            if self.size - self._written >= _STEP_BYTES or len(self._gathered) >= _STEP_PIECES:
                _require_room(self.path.parent)
                self.flush()
        except (OSError, TooLargeError) as error:
            self._error = error
            self.close()

    def flush(self) -> int:
        """Make all that was written readable, and set the disk to work on it without waiting."""
        if self._descriptor is None:
            raise self._error or OSError("The transfer was broken off")
        if data := b"".join(self._gathered):
            self._gathered = []
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
            os.posix_fadvise(self._descriptor, self._written, 0, os.POSIX_FADV_DONTNEED)
            self._digest.update(data)
            self.content = self.path if self._written else data
            self._written = self.size
        return self._descriptor

    def finish(self) -> str:
        """Put all that was written on the disk, and return its SHA-256."""
        os.fsync(self.flush())
        return self._digest.hexdigest()

    def move(self, target: Path) -> None:
        self.path.replace(target)
        self._is_moved = True

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):  # A share may report a full disk only now.
                os.close(descriptor)
            if not self._is_moved:
                self.path.unlink(missing_ok=True)


class FileStore:
    def __init__(self, data: Path, max_object_bytes: int) -> None:
        self._objects = data / "objects"
        self._incoming = data / "incoming"
        self._limit = max_object_bytes
        for folder in self._objects, self._incoming:
            folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(data)

    def path(self, sha256: str) -> Path:
        return self._objects / f"{sha256[:2]}/{sha256}.dcm"

    def spool(self) -> Spool:
        return Spool(self._incoming, self._limit)

    def keep(self, spool: Spool, sha256: str) -> None:
        """Move a finished spool into the store, durably."""
        target = self.path(sha256)
        try:
            spool.move(target)
        except FileNotFoundError:
            target.parent.mkdir(mode=0o700, exist_ok=True)
            sync_folder(self._objects)
            spool.move(target)
        sync_folder(target.parent)

    def sweep(self) -> None:
        """Remove what killed receivers left behind."""
        remove_older(self._incoming, _ABANDONED_SECONDS)


def cache_path(stored: Path, name: str) -> Path | None:
    """Where to keep something derived from a stored file, so that a deletion clears it too.

    None for a file that is not in a store.
    """
    objects = stored.parent.parent
    if (objects.name, len(stored.stem)) != ("objects", 64):
        return None
    return objects.with_name("thumbnails") / stored.parent.name / f"{stored.stem}-{name}"


def write_cache(path: Path, data: bytes) -> None:
    """Write to a `cache_path`, for the service's user alone."""
    path.parents[1].mkdir(mode=0o700, exist_ok=True)
    with written_atomically(path) as partial:
        partial.touch(mode=0o600)
        partial.write_bytes(data)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes `path`'s place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(8).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_older(folder: Path, seconds: float) -> None:
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > seconds:
                path.unlink()

"""Where a data set's files go: a folder, or a ZIP file that does not tell when it was made."""

import hashlib
import os
import shutil
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO
from zipfile import ZipFile, ZipInfo

from haustra.export.staging import check_room

_MOMENT = 2000, 1, 1, 0, 0, 0
_CHUNK = 1 << 20


class Sink(ABC):
    """Files are added one at a time. `scratch` takes what would otherwise grow in memory."""

    def __init__(self, scratch: Path) -> None:
        self._sums = scratch / "SHA256SUMS"
        self._listed = self._sums.open("w")

    def add(self, name: str, data: bytes) -> str:
        """Returns the file's SHA-256."""
        return self._add(name, BytesIO(data), len(data))

    def move_in(self, name: str, path: Path) -> None:
        with path.open("rb") as source:
            self._add(name, source, path.stat().st_size)
        path.unlink()

    def finish(self) -> None:
        """Add the list of checksums, and put everything on the disk."""
        self._listed.close()
        size = self._sums.stat().st_size
        with self._sums.open("rb") as source, self._open(self._sums.name, size) as target:
            shutil.copyfileobj(source, target)
        self._sums.unlink()

    def close(self) -> None:
        self._listed.close()

    def _add(self, name: str, source: IO[bytes], size: int) -> str:
        digest = hashlib.sha256()
        with self._open(name, size) as target:
            while chunk := source.read(_CHUNK):
                check_room(self._sums.parent)
                digest.update(chunk)
                target.write(chunk)
        self._listed.write(f"{digest.hexdigest()}  {name}\n")
        return digest.hexdigest()

    @abstractmethod
    def _open(self, name: str, size: int) -> AbstractContextManager[IO[bytes]]: ...


class FolderSink(Sink):
    def __init__(self, folder: Path, scratch: Path) -> None:
        super().__init__(scratch)
        self._folder = folder

    def _open(self, name: str, size: int) -> IO[bytes]:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")


class ZipSink(Sink):
    """ZipFile keeps each member in memory until it closes, and offers no way to avoid that.

    So this replaces its undocumented `filelist` and empties its `NameToInfo`. A test pins both.
    """

    def __init__(self, path: Path, scratch: Path) -> None:
        super().__init__(scratch)
        self._file = path.open("wb")
        self._zip = ZipFile(self._file, "w")
        self._directory = _Directory(scratch / "directory")
        self._zip.filelist = self._directory  # type: ignore[assignment]

    def finish(self) -> None:
        super().finish()
        self._zip.close()
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        super().close()
        with self._file:
            self._zip.close()
        self._directory.close()

    @contextmanager
    def _open(self, name: str, size: int) -> Iterator[IO[bytes]]:
        with self._zip.open(_member(name, size), "w") as file:
            yield file
        self._zip.NameToInfo.clear()


class _Directory:
    """Stands in for ZipFile's list of members, which would take 150 MB at 100,000 frames."""

    _FIELDS = struct.Struct("<HIQQ")

    def __init__(self, path: Path) -> None:
        self._file = path.open("w+b")
        self._count = 0
        path.unlink()

    def __len__(self) -> int:
        return self._count

    def append(self, member: ZipInfo) -> None:
        name = member.filename.encode()
        fields = len(name), member.CRC, member.file_size, member.header_offset
        self._file.write(self._FIELDS.pack(*fields) + name)
        self._count += 1

    def __iter__(self) -> Iterator[ZipInfo]:
        self._file.seek(0)
        while fields := self._file.read(self._FIELDS.size):
            length, crc, size, offset = self._FIELDS.unpack(fields)
            member = _member(self._file.read(length).decode(), size)
            member.CRC, member.header_offset = crc, offset
            yield member

    def close(self) -> None:
        self._file.close()


def _member(name: str, size: int) -> ZipInfo:
    """Not compressed, as the pictures are already."""
    member = ZipInfo(name, _MOMENT)
    member.file_size = member.compress_size = size
    member.external_attr = 0o100644 << 16
    return member

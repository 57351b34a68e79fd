"""An export's folder on the server. It holds only what has been cleaned.

frames/    each frame's features and preview, which de-identified search reads
files/     each frame's pictures, until they are packed and released
LEASE/     one attempt's search index and ZIP file
"""

import errno
import json
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from haustra.errors import GoneError, HaustraError
from haustra.export.states import root
from haustra.file_store import reserve, written_atomically
from haustra.settings import Settings

_OF_FRAMES = "frames", "files"


class DiskFullError(HaustraError):
    """An export stops before it takes the room that arriving frames need."""


class Stage:
    """Frames are named by their row of `export_frames`. Any attempt would write them alike."""

    def __init__(self, settings: Settings, name: str, lease: str) -> None:
        self.folder = root(settings) / name
        self.attempt = self.folder / lease
        self.download = self.attempt / "export.zip"
        self.index = self.attempt / "index"

    def begin(self) -> None:
        """Drop what earlier attempts left, but for their frames."""
        for old in self.folder.glob("*/"):
            if old.name not in _OF_FRAMES:
                shutil.rmtree(old, ignore_errors=True)
        self.attempt.mkdir(parents=True)

    def keep_only_from(self, makers: Mapping[str, str]) -> None:
        """Drop the frames too, unless the same models made them."""
        note = self.folder / "makers"
        text = json.dumps(makers)
        if not (note.exists() and note.read_text() == text):
            for kind in _OF_FRAMES:
                shutil.rmtree(self.folder / kind, ignore_errors=True)
            note.write_text(text)

    def makers(self) -> dict[str, str]:
        return dict(json.loads((self.folder / "makers").read_text()))

    def has(self, frame: int) -> bool:
        """False too for a frame that a power cut has damaged."""
        try:
            return bool(self.values(frame) and self.files(frame))
        except OSError:
            return False

    def put(self, frame: int, values: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """`values` are bytes, or anything that JSON holds."""
        check_room(self.folder)
        _write(self._path("files", frame), files)
        _write(self._path("frames", frame), values)

    def values(self, frame: int) -> dict[str, Any]:
        return _read(self._path("frames", frame))

    def files(self, frame: int) -> dict[str, bytes]:
        return _read(self._path("files", frame))

    def drop_files(self) -> None:
        shutil.rmtree(self.folder / "files", ignore_errors=True)

    def _path(self, kind: str, frame: int) -> Path:
        return self.folder / f"{kind}/{frame // 1000}/{frame}"


@contextmanager
def still_there() -> Iterator[None]:
    """Around reading an export's files, which may be swept away at any time."""
    try:
        yield
    except (FileNotFoundError, KeyError):
        raise GoneError("The export has just been taken off the server") from None


def check_room(folder: Path) -> None:
    disk = shutil.disk_usage(folder)
    if disk.free < 2 * reserve(disk.total):
        raise DiskFullError("The disk is nearly full. Free some space, or choose a smaller cohort")


def _write(path: Path, values: Mapping[str, Any]) -> None:
    """A checksum, a line of JSON, then the blobs. The checksum spares a sync for each frame."""
    blobs = {name: value for name, value in values.items() if isinstance(value, bytes)}
    plain = {name: value for name, value in values.items() if name not in blobs}
    sizes = {name: len(blob) for name, blob in blobs.items()}
    body = b"".join([json.dumps([plain, sizes]).encode(), b"\n", *blobs.values()])
    with written_atomically(path) as partial:
        partial.write_bytes(zlib.crc32(body).to_bytes(4) + body)


def _read(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    if not data[4:5] or zlib.crc32(memoryview(data)[4:]).to_bytes(4) != data[:4]:
        raise OSError(errno.EIO, "A cleaned frame is damaged")
    at = data.index(b"\n", 4) + 1
    values, sizes = json.loads(data[4:at])
    for name, size in sizes.items():
        values[name], at = data[at : at + size], at + size
    return dict(values)

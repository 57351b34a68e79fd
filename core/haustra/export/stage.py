"""An export's folder on the server. It holds only what has been cleaned.

frames/    each frame's features and preview, which de-identified search reads
files/     each frame's pictures, until they are packed
LEASE/     one attempt's survey of writing, search index and ZIP file
"""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from haustra.errors import HaustraError
from haustra.export.states import root
from haustra.files import written_atomically
from haustra.settings import Settings

_RESERVE_BYTES = 2 << 30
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

    def keep_only_from(self, makers: str) -> None:
        """Drop the frames too, unless the same models made them."""
        note = self.folder / "makers"
        if not (note.exists() and note.read_text() == makers):
            for kind in _OF_FRAMES:
                shutil.rmtree(self.folder / kind, ignore_errors=True)
            note.write_text(makers)

    def has(self, frame: int) -> bool:
        return self._path("frames", frame).exists()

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
        return self.folder / kind / str(frame // 1000) / str(frame)


def check_room(folder: Path) -> None:
    disk = shutil.disk_usage(folder)
    if disk.free < min(_RESERVE_BYTES, disk.total // 50):
        raise DiskFullError("The disk is nearly full. Free some space, or choose a smaller cohort")


def _write(path: Path, values: Mapping[str, Any]) -> None:
    blobs = {name: value for name, value in values.items() if isinstance(value, bytes)}
    plain = {name: value for name, value in values.items() if name not in blobs}
    with written_atomically(path) as partial, partial.open("wb") as file:
        with ZipFile(file, "w") as bundle:
            bundle.writestr(".json", json.dumps(plain))
            for name, blob in blobs.items():
                bundle.writestr(name, blob)
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> dict[str, Any]:
    with ZipFile(path) as bundle:
        blobs = {name: bundle.read(name) for name in bundle.namelist()}
    return dict(json.loads(blobs.pop(".json")), **blobs)

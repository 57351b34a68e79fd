"""A backup's folder.

manifest.json            replaced last, so a backup that is cut short leaves the one before whole
database-SHA256.sqlite   the rows
objects/xx/SHA256.dcm    the files, as in the data folder
archive-UUID             whose backup it is
"""

import hashlib
import os
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from haustra.errors import InvalidInputError, explain
from haustra.file_store import sync_folder, written_atomically

_CHUNK = 1 << 20


class Manifest(BaseModel):
    format: Literal[1] = 1
    uuid: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    taken_at: datetime
    database: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    """The SHA-256 of the rows' file."""
    files: int
    bytes: int


class BackupFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.objects = root / "objects"
        self._manifest = root / "manifest.json"

    def file(self, sha256: str) -> Path:
        return self.objects / sha256[:2] / f"{sha256}.dcm"

    def database(self, sha256: str) -> Path:
        return self.root / f"database-{sha256}.sqlite"

    def manifest(self) -> Manifest | None:
        try:
            return Manifest.model_validate_json(self._manifest.read_text("utf-8-sig", "replace"))
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise InvalidInputError(
                f"{self._manifest} is damaged, or from a newer Haustra. {explain(error)}"
            ) from None

    def publish(self, manifest: Manifest) -> None:
        """Make this the backup that counts, once all that it names is on the disk."""
        sync_tree(self.objects)
        sync_folder(self.root)
        with written_atomically(self._manifest) as partial, partial.open("w") as file:
            partial.chmod(0o600)
            file.write(manifest.model_dump_json(indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        sync_folder(self.root)


def copy_checked(source: Path, target: Path, sha256: str) -> bool:
    """Copy a file if it can be read and has this checksum. Trouble with the target is raised."""
    partial = target.with_name(f".{target.name}.partial")
    digest = hashlib.sha256()
    try:
        given = source.open("rb", buffering=0)
    except FileNotFoundError:
        return False
    target.parent.mkdir(mode=0o700, exist_ok=True)
    try:
        with given, open(partial, "wb", opener=_private) as copy:
            while True:
                try:
                    chunk = given.read(_CHUNK)
                except OSError:
                    return False
                if not chunk:
                    break
                digest.update(chunk)
                copy.write(chunk)
            if digest.hexdigest() != sha256:
                return False
            copy.flush()
            os.fsync(copy.fileno())
        partial.replace(target)
        return True
    finally:
        partial.unlink(missing_ok=True)


def sync_tree(objects: Path) -> None:
    for folder in *objects.glob("*/"), objects:
        sync_folder(folder)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)

"""Taking files from folders into the archive, by the same path as C-STORE."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import astuple, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, cast

from haustra.archive import Archive
from haustra.catalog.patient_identity import is_placeholder
from haustra.errors import HaustraError, InvalidInputError, TooLargeError
from haustra.intake import StoreOutcome
from haustra.jobs.job_queue import Priority
from haustra_dicom.derived.imported_image import ImportedStudy, derived_uid, wrap_picture
from haustra_dicom.objects.receive import receive

MAX_PICTURE_BYTES = 256 << 20
_PICTURES = {".jpg", ".jpeg", ".jpe", ".png"}
_VIDEOS = {".mp4", ".m4v"}
_OTHER_VIDEOS = {".avi", ".m2ts", ".mkv", ".mov", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"}
_LOOSE = _PICTURES | _VIDEOS | _OTHER_VIDEOS


class PreviewError(HaustraError):
    """A picture or video on a DICOM disc, which would become a study of no patient."""


def list_files(paths: Iterable[Path]) -> Iterator[Path]:
    """The files under each path, in order, without hidden ones and media directories."""

    def fail(error: OSError) -> None:
        raise error

    for path in paths:
        if not path.is_dir():
            if not _is_dicomdir(path.name):
                yield path
            continue
        for folder, folders, names in os.walk(path, onerror=fail):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            wanted = (n for n in sorted(names) if not n.startswith(".") and not _is_dicomdir(n))
            yield from filter(Path.is_file, (Path(folder, name) for name in wanted))


def import_file(archive: Archive, path: Path, study: ImportedStudy) -> StoreOutcome | None:
    """Store a DICOM file as it is, or a picture or video as part of `study`. None for others."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InvalidInputError(f"The file cannot be read: {error.strerror}") from None
    with file, closing(archive.files.spool()) as spool:
        is_dicom = file.read(132)[128:] == b"DICM"
        file.seek(0)
        if is_dicom:
            shutil.copyfileobj(file, cast(IO[bytes], spool))
        elif _is_preview(path) and is_placeholder(study.patient_id):
            raise PreviewError(
                "Skipped as a DICOM disc's preview. To take it in, give its --patient-id"
            )
        elif path.suffix.lower() in _PICTURES:
            if path.stat().st_size > MAX_PICTURE_BYTES:
                raise TooLargeError(f"A picture may have up to {MAX_PICTURE_BYTES >> 20} MiB")
            spool.write(wrap_picture(file.read(), _study_of(path, study), _number_of(path)))
        elif path.suffix.lower() in _VIDEOS:
            from haustra_dicom.derived.imported_video import wrap_video

            for piece in wrap_video(file, _study_of(path, study), _number_of(path)):
                spool.write(piece)
        elif path.suffix.lower() in _OTHER_VIDEOS:
            raise InvalidInputError("Video is imported only as MP4: convert it first")
        elif path.suffix.lower() == ".dcm":
            raise InvalidInputError("The file lacks the preamble of a DICOM Part 10 file")
        else:
            return None
        return receive(
            archive, spool, source="import", priority=Priority.BACKFILL, issuer=study.issuer
        )


def _is_preview(path: Path) -> bool:
    """Whether it is a picture or video with a DICOMDIR in its folder, or in any above."""
    if path.suffix.lower() not in _LOOSE:
        return False
    return any(_has_dicomdir(folder) for folder in path.resolve().parents)


def _is_dicomdir(name: str) -> bool:
    """A disc's names are in upper case, but a mount or a copy may change that."""
    return name.upper() == "DICOMDIR"


@lru_cache
def _has_dicomdir(folder: Path) -> bool:
    """Cached, or a folder would be listed again for each of its files."""
    return any(_is_dicomdir(path.name) and path.is_file() for path in folder.glob("*"))


def _study_of(path: Path, study: ImportedStudy) -> ImportedStudy:
    """Each folder of pictures is a study of its own."""
    folder = os.fsencode(path.parent.resolve())
    return replace(study, study_uid=derived_uid("import", folder, *astuple(study)))


def _number_of(path: Path) -> int | None:
    """From the name, not the place in the folder, which another picture could shift."""
    match = re.search(r"(?<!\d)\d{1,9}$", path.stem, re.ASCII)
    return int(match[0]) if match else None

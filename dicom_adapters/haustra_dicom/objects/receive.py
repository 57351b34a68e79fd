"""The one way into the archive, for C-STORE and `haustra import` alike."""

import hashlib
from pathlib import Path

from haustra.archive import Archive
from haustra.file_store import Spool
from haustra.intake import StoreOutcome, admit
from haustra.jobs.job_queue import Priority
from haustra.lifecycle.iocm.applying import admit_note
from haustra_dicom.encoding.part10 import read_syntax
from haustra_dicom.objects.header import MismatchError, read_header
from haustra_dicom.objects.rejection_note import read_note


def receive(
    archive: Archive,
    spool: Spool,
    *,
    source: str,
    priority: Priority,
    issuer: str = "",
    announced: tuple[str, str] | None = None,
) -> StoreOutcome:
    """Store a spooled Part 10 file. `announced` is the SOP class and instance that it must hold."""
    spool.flush()
    header = read_header(spool.content, issuer)
    sha256 = spool.finish()
    if announced and announced != (header.instance.sop_class, header.instance.uid):
        raise MismatchError("The data set's SOP UIDs differ from the request's")
    if note := read_note(spool.path, header):
        is_new = admit_note(archive, spool, sha256, header, note, source)
        return StoreOutcome.STORED if is_new else StoreOutcome.DUPLICATE
    return admit(
        archive,
        spool,
        sha256,
        header,
        source=source,
        priority=priority,
        same_content=_same_data_set,
    )


def _same_data_set(new: Path, stored: Path) -> bool:
    """The file meta information only tells which way an object came, so it does not count."""
    try:
        return _digest(stored) == _digest(new)
    except FileNotFoundError:  # It is lost, or has just been deleted.
        return False


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        read_syntax(file)
        return hashlib.file_digest(file, "sha256").digest()

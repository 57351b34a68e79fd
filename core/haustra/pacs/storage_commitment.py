"""Deciding which objects the archive vouches for, so that their sender may delete its own."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.batching import batches
from haustra.catalog.stored_files import is_intact
from haustra.db.schema import instances, resends, series, studies

log = logging.getLogger(__name__)

_AT_ONCE = 500
_Row = sa.Row[*tuple[Any, ...]]


class Reference(NamedTuple):
    sop_class: str
    uid: str


class Failure(IntEnum):
    """PS3.3 C.14.1.1."""

    PROCESSING = 0x0110
    NO_SUCH_OBJECT = 0x0112
    OTHER_CLASS = 0x0119
    CLASS_NOT_SUPPORTED = 0x0122
    TRANSACTION_IN_USE = 0x0131


class CommitmentResult(NamedTuple):
    reference: Reference
    failure: Failure | None
    study_uid: str = ""
    """Of an object that is committed."""


def note_resend(connection: sa.Connection, instance_id: int, source: str) -> None:
    """For intake: `source` has sent an object that was here already. Needs the catalogue lock."""
    known = sa.exists().where(resends.c.instance_id == instances.c.id, resends.c.source == source)
    news = sa.select(instances.c.id, sa.literal(source))
    news = news.where(instances.c.id == instance_id, instances.c.source != source, ~known)
    connection.execute(resends.insert().from_select(["instance_id", "source"], news))


def check(
    archive: Archive, references: Sequence[Reference], asker: str, *, may_query: bool
) -> list[CommitmentResult]:
    """Read each object back from the disk.

    An asker that may not query is answered only about what it sent itself, and any other object
    is to it as one that does not exist.
    """
    resent = sa.exists().where(resends.c.instance_id == instances.c.id, resends.c.source == asker)
    copies = sa.select(
        *instances.c["uid", "sop_class", "sha256"],
        studies.c.uid.label("study_uid"),
        ((instances.c.source == asker) | resent).label("own"),
    )
    copies = copies.select_from(instances.join(series).join(studies)).order_by(instances.c.id)
    findings: list[CommitmentResult] = []
    for some in batches(references, _AT_ONCE):
        named = defaultdict(list)
        with archive.database.read() as connection:
            for row in connection.execute(copies.where(instances.c.uid.in_({r.uid for r in some}))):
                named[row.uid].append(row)
        findings += (_judge(archive, one, named[one.uid], may_query) for one in some)
    return findings


def _judge(
    archive: Archive, reference: Reference, copies: list[_Row], may_query: bool
) -> CommitmentResult:
    meant = [copy for copy in copies if copy.own] or (copies if may_query else [])
    if not meant:
        return CommitmentResult(reference, Failure.NO_SUCH_OBJECT)
    # A UID leads to the first object that came with it, so no later one can be promised.
    if meant != copies[:1]:
        return CommitmentResult(reference, Failure.PROCESSING)
    [copy] = meant
    if copy.sop_class != reference.sop_class:
        return CommitmentResult(reference, Failure.OTHER_CLASS)
    if not _reads_back(archive.files.path(copy.sha256), copy.sha256):
        log.error("The stored file %s is missing or damaged, and was not committed", copy.sha256)
        return CommitmentResult(reference, Failure.PROCESSING)
    return CommitmentResult(reference, None, copy.study_uid)


def _reads_back(path: Path, sha256: str) -> bool:
    """From the disk, which the kernel's cache would otherwise stand in for."""
    try:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return is_intact(path, sha256)
    except OSError:
        return False

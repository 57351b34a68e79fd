"""Taking an object into the archive: its file, its rows and its jobs."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog import change_log
from haustra.catalog.headers import Header
from haustra.catalog.patient_aliases import resolve_renamed
from haustra.catalog.patient_identity import fold_name, resolve_patient
from haustra.db.engine import Database, Now, fill_blanks
from haustra.db.schema import aliases, features, instances, rejections, series, studies
from haustra.file_store import Spool
from haustra.jobs import feature_versions, job_queue
from haustra.lifecycle.iocm.applying import withhold
from haustra.pacs import prefetch, storage_commitment

# Building a statement costs several times as much as running it.
_SIGNS = sa.select(
    sa.exists().where(rejections.c.uid == sa.bindparam("uid")).label("rejected"),
    sa.exists().where(aliases.c.identifier == sa.bindparam("identifier")).label("renamed"),
    sa.exists()
    .where(series.c.id == sa.bindparam("series_id"), series.c.uid == sa.bindparam("series_uid"))
    .label("filed"),
    prefetch.AWAITED.label("awaited"),
).subquery()
_NAMESAKES = sa.select(_SIGNS, instances.c.sha256, instances.c.id).outerjoin(
    instances, instances.c.uid == sa.bindparam("uid")
)
"""At least one row, which also says whether a note, a former ID or the series needs a look."""
_ADD_INSTANCE = instances.insert().values(received_at=Now()).returning(instances.c.id)
_FIND = {
    parent.table: sa.select(parent.table)
    .where(parent == sa.bindparam("parent_id"))
    .filter_by(uid=sa.bindparam("uid"))
    for parent in (studies.c.patient_id, series.c.study_id)
}

# An object that says the same of its patient, study and series as an earlier one has nothing to
# add, and goes into that one's series if it is still there.
_recent_series: WeakKeyDictionary[Database, dict[object, int | None]] = WeakKeyDictionary()
_MOST_RECENT = 256


class StoreOutcome(StrEnum):
    STORED = "stored"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"
    """Stored, and flagged: an earlier instance has the same UID and other content."""
    WITHHELD = "withheld"
    """Kept, but out of every answer: a rejection note names it."""


def admit(
    archive: Archive,
    spool: Spool,
    sha256: str,
    header: Header,
    *,
    source: str,
    priority: job_queue.Priority,
    same_content: Callable[[Path, Path], bool],
) -> StoreOutcome:
    """Store a finished spool. On return its file and its rows are durable."""
    repeats = {sha256: True}
    recent = _recent_series.setdefault(archive.database, {})
    filing = header.patient, header.study, header.series
    series_id = recent.get(filing)

    def enter(connection: sa.Connection) -> StoreOutcome | set[str]:
        """The outcome, or else the stored files that the object must first be compared with."""
        nonlocal series_id
        given: dict[str, object] = {
            "uid": header.instance.uid,
            "identifier": header.patient.identifier,
        }
        given |= {"series_id": series_id, "series_uid": header.series.uid}
        given["study_uid"] = header.study.uid
        known = connection.execute(_NAMESAKES, given).all()
        namesakes = {row.sha256: row.id for row in known if row.id}
        if sha256 in namesakes:  # A resend mends a lost or damaged file.
            archive.files.keep(spool, sha256)
            job_queue.retry_failed(connection, namesakes[sha256])
        if twin := next(filter(repeats.get, namesakes), None):
            storage_commitment.note_resend(connection, namesakes[twin], source)
            return StoreOutcome.DUPLICATE
        if unseen := namesakes.keys() - repeats.keys():
            return unseen
        if known[0].rejected and withhold(connection, header, sha256, spool.size, source):
            archive.files.keep(spool, sha256)
            return StoreOutcome.WITHHELD

        if known[0].renamed or not known[0].filed:
            series_id = _resolve_series(connection, header, renamed=known[0].renamed)
        row = vars(header.instance) | {
            "series_id": series_id,
            "sha256": sha256,
            "size": spool.size,
            "conflict": bool(namesakes),
            "source": source,
        }
        instance_id = connection.execute(_ADD_INSTANCE, row).scalar_one()
        if header.instance.indexable:
            urgency = job_queue.Priority.BACKFILL if known[0].awaited else priority
            if urgency is job_queue.Priority.LIVE and archive.settings.priors_from:
                prefetch.ask_for_priors(connection, archive.settings.priors_from, instance_id)
            job_queue.queue_instance(connection, instance_id, urgency)
        archive.files.keep(spool, sha256)  # Last, so that a row that fails leaves no file.
        return StoreOutcome.CONFLICT if namesakes else StoreOutcome.STORED

    while isinstance(outcome := archive.database.catalogue.write(enter), set):
        # Comparing large files takes long, so it is done outside the lock.
        repeats |= {other: same_content(spool.path, archive.files.path(other)) for other in outcome}
    if len(recent) >= _MOST_RECENT:
        recent.clear()
    recent[filing] = series_id
    archive.waker.wake()
    return outcome


def _resolve_series(connection: sa.Connection, header: Header, *, renamed: bool) -> int:
    resolve = resolve_renamed if renamed else resolve_patient
    patient_key = resolve(connection, header.patient, header.study.uid)
    study = vars(header.study) | {"folded_referrer": fold_name(header.study.referrer)}
    study_id, learnt = _find_or_add(connection, studies.c.patient_id, patient_key, study)
    series_id, more = _find_or_add(connection, series.c.study_id, study_id, vars(header.series))
    if learnt or more:  # The index holds dates and devices.
        of_study = sa.select(features.c.id).select_from(features.join(instances).join(series))
        of_study = of_study.where(series.c.study_id == study_id)
        for version in feature_versions.all_versions(connection):
            ids = connection.scalars(of_study.where(features.c.version_id == version.id)).all()
            change_log.record(connection, version.id, sorted(ids))
    return series_id


def _find_or_add(
    connection: sa.Connection, parent: sa.Column[int], parent_id: int, values: dict[str, Any]
) -> tuple[int, bool]:
    """A row's id, and whether `values` filled in something that earlier objects left blank."""
    table = parent.table
    found = connection.execute(_FIND[table], {"parent_id": parent_id, "uid": values["uid"]}).first()
    if found is None:
        insert = table.insert().returning(table.c.id)
        return connection.execute(insert, values | {parent.name: parent_id}).scalar_one(), False
    return found.id, fill_blanks(connection, table, found, values)

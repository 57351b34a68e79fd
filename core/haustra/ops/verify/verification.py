"""The whole audit, and mending what can be mended from the archive itself."""

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.db import schema
from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import erasures, features, instances, jobs
from haustra.errors import DamagedDatabaseError
from haustra.jobs import feature_versions, job_queue
from haustra.lifecycle import purge
from haustra.ops.verify.files import Track, check_files
from haustra.ops.verify.index import check_index
from haustra.ops.verify.problems import Fault, Report

_OVERDUE_SECONDS = 600


def verify(archive: Archive, *, quick: bool = False, track: Track = iter) -> Report:
    archive.require_folder()
    report = Report()
    if not (archive.settings.cluster or quick):
        report.note(Fault.DATABASE, *_damage(archive.database))
        if report.findings:
            return report
    check_files(archive, report, quick=quick, track=track)
    check_index(archive, report, quick=quick)
    with archive.database.read() as connection:
        lost = sa.select(instances.c.uid).where(_unqueued(feature_versions.serving(connection).id))
        report.note(Fault.UNQUEUED, *connection.scalars(lost))
        overdue = sa.select(erasures.c.sha256).where(erasures.c.at < Now() - _OVERDUE_SECONDS)
        report.note(Fault.UNERASED, *connection.scalars(overdue.filter_by(cleared_once=False)))
    return report


def repair(archive: Archive, report: Report) -> None:
    """Make again what is derived. No received object is touched."""
    with archive.database.write(Lock.CATALOGUE) as connection:
        current = feature_versions.all_versions(connection)
        for version in current:
            job_queue.queue_everything(connection, version.id, _unqueued(version.id))
    archive.waker.wake()
    for version in current if Fault.INDEX in report.findings else ():
        archive.index.rebuild(version.id)
    purge.finish(archive)


def _unqueued(version_id: int) -> sa.ColumnElement[bool]:
    """A job ends in the transaction that stores its features, so one statement sees either."""
    neither = (
        ~sa.exists().where(table.c.instance_id == instances.c.id, table.c.version_id == version_id)
        for table in (jobs, features)
    )
    state = sa.select(schema.versions.c.state).filter_by(id=version_id).scalar_subquery()
    current = state != feature_versions.VersionState.RETIRED.value
    due = instances.c.indexable & instances.c.key_frames.is_distinct_from("[]")
    return sa.and_(due, current, *neither)


def _damage(database: Database) -> list[str]:
    """PostgreSQL has its own means, such as data checksums."""
    try:
        with database.read() as connection:
            found = connection.exec_driver_sql("PRAGMA quick_check(20)").scalars().all()
            orphans = connection.exec_driver_sql("PRAGMA foreign_key_check").all()
    except DamagedDatabaseError as error:
        return [str(error)]
    lines = [line for line in found if line != "ok"]
    return lines + [f"Row {row[1]} of {row[0]} has lost its row of {row[2]}" for row in orphans]

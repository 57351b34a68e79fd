"""The whole audit, and mending what can be mended from the archive itself."""

import sqlalchemy as sa

from haustra import erasure, ledger, schema, versions
from haustra.archive import Archive
from haustra.database import Database, Lock, Now
from haustra.errors import DamagedDatabaseError
from haustra.schema import erasures, features, instances, jobs
from haustra.verify.files import Track, check_files
from haustra.verify.findings import Fault, Report
from haustra.verify.index import check_index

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
        lost = sa.select(instances.c.uid).where(_unqueued(versions.serving(connection).id))
        report.note(Fault.UNQUEUED, *connection.scalars(lost))
        overdue = sa.select(erasures.c.sha256).where(erasures.c.at < Now() - _OVERDUE_SECONDS)
        report.note(Fault.UNERASED, *connection.scalars(overdue.filter_by(cleared_once=False)))
    return report


def repair(archive: Archive, report: Report) -> None:
    """Make again what is derived. No received object is touched."""
    with archive.database.write(Lock.CATALOGUE) as connection:
        current = versions.all_versions(connection)
        for version in current:
            ledger.queue_everything(connection, version.id, _unqueued(version.id))
    archive.waker.wake()
    for version in current if Fault.INDEX in report.findings else ():
        archive.index.rebuild(version.id)
    erasure.finish(archive)


def _unqueued(version_id: int) -> sa.ColumnElement[bool]:
    """A job ends in the transaction that stores its features, so one statement sees either."""
    neither = (
        ~sa.exists().where(table.c.instance_id == instances.c.id, table.c.version_id == version_id)
        for table in (jobs, features)
    )
    state = sa.select(schema.versions.c.state).filter_by(id=version_id).scalar_subquery()
    current = state != versions.State.RETIRED.value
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

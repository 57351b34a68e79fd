"""The archive in numbers."""

from dataclasses import dataclass

import sqlalchemy as sa

from haustra.catalog import change_log
from haustra.catalog.lookup import OPEN_CONFLICT, SERVING
from haustra.cleaning.store import HAS_FAILED, IS_EXAMINED
from haustra.db.schema import features, instances, jobs, misfiles, patients, studies, versions
from haustra.jobs import heartbeats
from haustra.jobs.feature_versions import UNDER_WAY


@dataclass(frozen=True)
class Status:
    exams: int
    instances: int
    frames: int
    """Searchable frames."""
    pending: int
    """Objects with frames that are still on their way to being searchable."""
    failed: int
    """Objects that could not be indexed, and await review."""
    dismissed: int
    """Objects that could not be indexed, and that someone has taken off the review."""
    uncleaned: int
    """Frames that could not be cleaned, and so cannot be shown as another patient's."""
    conflicts: int
    """Objects whose UID an earlier object has, with other content, and that await review."""
    held_patients: int
    """Patients whose ID was already known with another birth date."""
    misfiles: int
    """Pairs of frames that show one scene under two patients, and await review."""
    reindex_pending: int
    """Objects that wait for the version being built."""
    workers: int
    """Workers that are alive and have no trouble with the model."""


def read_status(connection: sa.Connection) -> Status:
    current = (jobs.c.version_id == SERVING) & jobs.c.instance_id.is_not(None)
    failed = current & jobs.c.error.is_not(None)
    dismissed = sa.exists().where(
        instances.c.id == jobs.c.instance_id, instances.c.failure_dismissed
    )
    uncleaned = (features.c.version_id == SERVING) & HAS_FAILED & ~IS_EXAMINED
    building = sa.select(versions.c.id).where(UNDER_WAY)
    # One statement, so that the counts agree with each other.
    counts = sa.select(
        _count(studies).label("exams"),
        _count(instances).label("instances"),
        _count(features, features.c.version_id == SERVING).label("frames"),
        _count(jobs, current, jobs.c.error.is_(None)).label("pending"),
        _count(jobs, failed, ~dismissed).label("failed"),
        _count(jobs, failed, dismissed).label("dismissed"),
        _count(features, uncleaned).label("uncleaned"),
        _count(instances, OPEN_CONFLICT).label("conflicts"),
        _count(patients, patients.c.held).label("held_patients"),
        _count(misfiles, misfiles.c.dismissed_at.is_(None)).label("misfiles"),
        _count(jobs, jobs.c.version_id.in_(building), jobs.c.error.is_(None)).label(
            "reindex_pending"
        ),
    )
    able = sum(worker.error is None for worker in heartbeats.alive(connection))
    return Status(**connection.execute(counts).one()._asdict(), workers=able)


def _count(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.ScalarSelect[int]:
    return sa.select(sa.func.count()).select_from(table).where(*conditions).scalar_subquery()


def is_behind_on_misfiles(connection: sa.Connection) -> bool:
    """Whether some indexed frames have yet to be compared with other patients'."""
    serving = sa.select(*versions.c["id", "checked_position"]).where(versions.c.id == SERVING)
    version_id, checked = connection.execute(serving).one()
    return bool(checked < change_log.latest(connection, version_id))

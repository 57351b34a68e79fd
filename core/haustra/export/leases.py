"""An export is worked under a lease, so that another process goes on where a killed one stopped."""

import secrets
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.db.deadlines import has_passed
from haustra.db.engine import Lock, Now
from haustra.db.schema import export_frames, exports, studies
from haustra.errors import GoneError
from haustra.export import drops, opt_outs, projects, splits
from haustra.export.projects import Project
from haustra.export.states import UNDER_WAY, State, end
from haustra.settings import Settings

MAX_ATTEMPTS = 5
REVIEW_DAYS = 30
"""How long an export waits to be released, before it expires."""


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    lease: str
    project: Project
    cohort: str
    dicom: bool
    served: bool
    total: int
    unindexed: int
    awaits_review: bool
    released: bool
    """Its frames are cleaned and reviewed, and it is only to be packed again."""

    @property
    def held(self) -> sa.ColumnElement[bool]:
        return (exports.c.id == self.id) & (exports.c.lease == self.lease) & UNDER_WAY


def claim(archive: Archive, name: str | None = None) -> Job | None:
    """The named export, or else the oldest served one that no living worker holds."""
    free = exports.c.served & has_passed(exports.c.leased_until, archive.settings.lease_seconds)
    due = sa.select(exports).where(UNDER_WAY, exports.c.name == name if name else free)
    due = due.order_by(exports.c.id).limit(1)
    with archive.database.read() as connection:
        if not connection.execute(due).first():
            return None
    with archive.database.write() as connection:
        if not (row := connection.execute(due.with_for_update(skip_locked=not name)).first()):
            return None
        if row.attempts >= MAX_ATTEMPTS:
            end(connection, exports.c.id == row.id, State.FAILED, "Its worker died again and again")
            return None
        project = projects.by_id(connection, row.project_id)
        job = Job(
            id=row.id,
            name=row.name,
            lease=secrets.token_hex(8),
            project=project,
            cohort=row.cohort,
            dicom=row.dicom,
            served=row.served,
            total=row.total,
            unindexed=row.unindexed,
            awaits_review=row.needs_review and not row.released_at,
            released=bool(row.released_at),
        )
        taken = {"lease": job.lease, "state": State.RUNNING, "attempts": row.attempts + 1}
        until = Now() + archive.settings.lease_seconds
        connection.execute(
            exports.update().filter_by(id=row.id).values(leased_until=until, **taken)
        )
    return job


def renew(archive: Archive, job: Job, progress: float, remark: str) -> bool:
    """False once the export has ended, or has passed to another worker."""
    until = Now() + archive.settings.lease_seconds
    news = exports.update().values(leased_until=until, progress=progress, remark=remark)
    with archive.database.write() as connection:
        return connection.execute(news.where(job.held)).rowcount > 0


def release(archive: Archive, job: Job) -> None:
    """Hand back an export that was stopped through no fault of its own."""
    waiting = {"state": State.QUEUED, "remark": "", "lease": None, "leased_until": 0}
    handed = exports.update().where(job.held).values(attempts=exports.c.attempts - 1, **waiting)
    with archive.database.write() as connection:
        connection.execute(handed)


def fail(archive: Archive, job: Job, cause: str) -> bool:
    """False if the export had already ended."""
    with archive.database.write() as connection:
        return end(connection, job.held, State.FAILED, cause) > 0


def finish(archive: Archive, job: Job, **results: Any) -> None:
    """Publish an export or put it in review, or raise GoneError. `results` are columns of its row.

    The lease stays in the row, where it names the attempt whose files count.
    """
    with archive.database.write(Lock.CATALOGUE) as connection:
        kept = sa.select(sa.func.count()).where(_kept(job.id)).scalar_subquery()
        made = exports.update().values(exported=kept, progress=1, remark="", **results)
        if not connection.execute(made.where(job.held)).rowcount:
            raise ended(connection, job)
        if job.awaits_review:
            expiry = Now() + REVIEW_DAYS * 86400
            waiting = exports.update().values(state=State.IN_REVIEW, expires_at=expiry)
            connection.execute(waiting.filter_by(id=job.id))
            drops.mark_for_review(connection, job.id)
        else:
            publish(connection, archive.settings, job.id)


def publish(connection: sa.Connection, settings: Settings, export_id: int) -> None:
    """Let a packed export be had, and note what leaves in it. Needs the catalogue lock."""
    expiry = sa.case((exports.c.served, Now() + settings.export_days * 86400))
    done = exports.update().values(state=State.DONE, expires_at=expiry)
    connection.execute(done.filter_by(id=export_id))
    splits.remember(connection, export_id, _kept(export_id))
    study_ids = sa.select(export_frames.c.study_id).where(_kept(export_id))
    held = sa.select(studies.c.patient_id)
    opt_outs.note_patients(connection, export_id, held.where(studies.c.id.in_(study_ids)))


def queue_again(connection: sa.Connection, export_id: int) -> None:
    """Have a worker pack an export anew."""
    waiting = exports.update().filter_by(id=export_id).values(state=State.QUEUED, progress=0)
    waiting = waiting.values(lease=None, leased_until=0, attempts=0)
    connection.execute(waiting.values(expires_at=None, sha256=None))


def ended(connection: sa.Connection, job: Job) -> GoneError:
    """The error for a job that has lost its lease."""
    row = connection.execute(sa.select(*exports.c["state", "remark"]).filter_by(id=job.id)).one()
    return GoneError(f"The export is {row.state}. {row.remark}".strip())


def _kept(export_id: int) -> sa.ColumnElement[bool]:
    return (export_frames.c.export_id == export_id) & export_frames.c.left_out.is_(None)

"""Exports as their users follow, fetch and cancel them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.db.engine import Now
from haustra.db.schema import exports, projects
from haustra.errors import GoneError, NotFoundError, NotReadyError
from haustra.export.projects import is_trusted, open_to
from haustra.export.staging import Stage
from haustra.export.states import ON_SERVER, State, end
from haustra.export.withdrawal import sweep, withdraw_if_refused
from haustra.jobs import heartbeats

_EXPORTS = sa.select(
    exports, projects.c.name.label("project"), (exports.c.expires_at < Now()).label("overdue")
).join(projects)
_PACKED = State.IN_REVIEW, State.DONE


@dataclass(frozen=True)
class Export:
    id: str
    project: str
    cohort: str
    dicom: bool
    state: State
    remark: str
    """What it is doing, or why it ended."""
    progress: float
    """From 0 to 1."""
    frames: int
    """In the snapshot."""
    unindexed: int
    """Objects of such exams that were not indexed when it was asked for, and so are not in it."""
    exported: int | None
    """The frames that are in the data set. A review may still change it."""
    downloadable: bool
    size: int | None
    sha256: str | None
    """Of the download, once it is done."""
    started_by: str
    created_at: datetime
    released_at: datetime | None
    expires_at: datetime | None
    downloaded_at: datetime | None
    """The first time."""

    @property
    def under_way(self) -> bool:
        return self.state in (State.QUEUED, State.RUNNING)

    @property
    def whereabouts(self) -> str:
        """Whether a finished export has left the server, in words."""
        if self.size is None:
            return "written to a folder"
        return f"downloaded on {self.downloaded_at:%F}" if self.downloaded_at else "not downloaded"


def find_export(connection: sa.Connection, who: Actor, name: str) -> Export:
    return _described(connection, _row(connection, who, name))


def list_exports(
    connection: sa.Connection,
    who: Actor,
    names: Collection[str] | None = None,
    *,
    limit: int,
    offset: int = 0,
) -> list[Export]:
    """Those of the caller's projects, or all for an admin, newest first."""
    wanted = _EXPORTS.where(_visible_to(who)).order_by(exports.c.id.desc())
    wanted = wanted.limit(limit).offset(offset)
    if names is not None:
        wanted = wanted.where(exports.c.name.in_(names))
    return [_described(connection, row) for row in connection.execute(wanted).all()]


def count_on_server(connection: sa.Connection, who: Actor) -> int:
    counted = sa.select(sa.func.count()).select_from(exports.join(projects))
    return connection.execute(counted.where(ON_SERVER, _visible_to(who))).scalar_one()


def open_finished(archive: Archive, who: Actor, name: str) -> tuple[Export, Stage]:
    """An export that is done and still on the server, with its files."""
    withdraw_if_refused(archive, name)
    with archive.database.read() as connection:
        row = _row(connection, who, name)
        export = _described(connection, row)
    if export.downloadable:
        return export, Stage(archive.settings, name, row.lease)
    if export.under_way:
        raise NotReadyError("The export is not done yet")
    if export.state is State.IN_REVIEW:
        raise NotReadyError("The export is in review. An admin has yet to release it")
    if export.state is State.DONE:
        raise GoneError("The export was written to a folder, and is not kept on the server")
    raise GoneError(f"The export is {export.state}. {export.remark}".strip())


def cancel(archive: Archive, who: Actor, name: str) -> None:
    """Stop an export, or take a finished one off the server."""
    with archive.database.write() as connection:
        if end(connection, exports.c.id == _row(connection, who, name).id, State.CANCELLED):
            audit_log.record_in(connection, who, Action.EXPORT, detail=f"export {name} cancelled")
    sweep(archive)


def _visible_to(who: Actor) -> sa.ColumnElement[bool]:
    """What needed no review stays the admins', whoever gets its project."""
    return sa.true() if is_trusted(who) else open_to(who) & exports.c.needs_review


def _row(connection: sa.Connection, who: Actor, name: str) -> Any:
    if row := connection.execute(_EXPORTS.where(exports.c.name == name, _visible_to(who))).first():
        return row
    raise NotFoundError("There is no such export")


def _described(connection: sa.Connection, row: Any) -> Export:
    state = State.EXPIRED if row.overdue and row.state in _PACKED else State(row.state)
    remark = row.remark
    if state is State.QUEUED and all(worker.error for worker in heartbeats.alive(connection)):
        remark = "It waits for a worker, and none is ready"
    if state is State.IN_REVIEW:
        remark = "It waits for an admin to look through it and release it"
    unreleased = row.needs_review and not row.released_at
    return Export(
        id=row.name,
        project=row.project,
        cohort=row.cohort,
        dicom=row.dicom,
        state=state,
        remark=remark,
        progress=row.progress,
        frames=row.total,
        unindexed=row.unindexed,
        exported=row.exported,
        downloadable=state is State.DONE and row.served,
        size=row.size,
        sha256=None if unreleased else row.sha256,
        started_by=row.actor,
        created_at=datetime.fromtimestamp(row.created_at, UTC),
        released_at=row.released_at and datetime.fromtimestamp(row.released_at, UTC),
        expires_at=row.expires_at and datetime.fromtimestamp(row.expires_at, UTC),
        downloaded_at=row.downloaded_at and datetime.fromtimestamp(row.downloaded_at, UTC),
    )

"""Starting an export: its frames, dates and lesions are copied as they are at that moment."""

import secrets
from collections.abc import Sequence

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.db.engine import Lock, Now
from haustra.db.schema import (
    export_exams,
    export_frames,
    export_marks,
    exports,
    features,
    instances,
    lesion_frames,
    lesions,
    patients,
    series,
    studies,
)
from haustra.errors import InvalidInputError
from haustra.export import listing, projects, selection
from haustra.export.cohort import Order
from haustra.export.projects import Project
from haustra.export.selection import FRAMES, Selection
from haustra.export.states import NAME_BYTES, State

MAX_ON_SERVER = 20
"""For each researcher: exports that wait, run, are in review or can be downloaded."""
MAX_PROJECTS = 5
"""For each researcher. Each project shifts a date anew, and many shifts would betray the date."""
_START_SECONDS = 600
"""How long the command line may take to begin its own export."""


def start(archive: Archive, who: Actor, order: Order, *, served: bool = True) -> str:
    """Queue an export and return its name. Workers take only those that are `served`."""
    chosen = selection.select(archive, who, order)
    name = secrets.token_hex(NAME_BYTES)
    # Opt-outs and merges take this lock too, so each comes wholly before or after the snapshot.
    with archive.database.write(Lock.CATALOGUE) as connection:
        project = projects.find(connection, who, order.project)
        if not projects.is_trusted(who):
            _check_allowance(connection, who, project)
        row = {
            "name": name,
            "project_id": projects.save(connection, project),
            "actor": who.name,
            "cohort": order.cohort.in_words(),
            "dicom": order.dicom,
            "served": served,
            "needs_review": served and projects.needs_review(connection, who, project),
            "with_unidentified": order.cohort.include_unidentified,
            "state": State.QUEUED,
            "unindexed": chosen.waiting(connection),
        }
        until = 0 if served else Now() + _START_SECONDS
        insert = exports.insert().values(created_at=Now(), leased_until=until)
        export_id = connection.execute(insert.returning(exports.c.id), row).scalar_one()
        _copy_frames(connection, export_id, chosen)
        _copy_studies(connection, export_id)
        _copy_marks(connection, export_id)
        total = sa.select(sa.func.count()).where(export_frames.c.export_id == export_id)
        counted = exports.update().filter_by(id=export_id).values(total=total.scalar_subquery())
        connection.execute(counted)
        detail = f"export {name}: {order.cohort.in_words()}"
        audit_log.record_in(connection, who, Action.EXPORT, study_uids_of(connection, name), detail)
    return name


def study_uids_of(connection: sa.Connection, name: str) -> list[str]:
    """The Study Instance UIDs of an export's snapshot, for the audit trail."""
    held = sa.select(studies.c.uid).select_from(studies.join(export_exams).join(exports))
    return list(connection.scalars(held.where(exports.c.name == name).order_by(studies.c.id)))


def study_uids_of_frames(connection: sa.Connection, frames: Sequence[int]) -> list[str]:
    """Likewise for some rows of `export_frames`."""
    study_ids = sa.select(export_frames.c.study_id).where(export_frames.c.id.in_(frames))
    held = sa.select(studies.c.uid).where(studies.c.id.in_(study_ids))
    return list(connection.scalars(held.order_by(studies.c.id)))


def _check_allowance(connection: sa.Connection, who: Actor, project: Project) -> None:
    if listing.count_on_server(connection, who) >= MAX_ON_SERVER:
        raise InvalidInputError(
            f"A researcher may have {MAX_ON_SERVER} exports on the server. Cancel one first"
        )
    if project.id is None and len(projects.list_projects(connection, who)) >= MAX_PROJECTS:
        raise InvalidInputError(
            f"A researcher may begin {MAX_PROJECTS} projects. Use one of them, or ask an admin "
            "to give you another"
        )


def _copy_frames(connection: sa.Connection, export_id: int, chosen: Selection) -> None:
    """Within a study, the new rows' ids follow the order in which the frames were taken."""
    columns = studies.c.id, instances.c.id, features.c.number, series.c.device, series.c.procedure
    frames = sa.select(sa.literal(export_id), *columns).select_from(FRAMES).where(chosen.frames)
    frames = frames.order_by(
        studies.c.id,
        series.c.number.nulls_last(),
        series.c.id,
        instances.c.number.nulls_last(),
        instances.c.id,
        features.c.number,
    )
    names = ["export_id", "study_id", "instance_id", "number", "device", "procedure"]
    connection.execute(export_frames.insert().from_select(names, frames))


def _copy_studies(connection: sa.Connection, export_id: int) -> None:
    held = sa.select(export_frames.c.study_id).filter_by(export_id=export_id)
    columns = *studies.c["id", "date"], *patients.c["birth_date", "sex"]
    rows = sa.select(sa.literal(export_id), *columns).join_from(studies, patients)
    names = ["export_id", "study_id", "date", "birth_date", "sex"]
    connection.execute(export_exams.insert().from_select(names, rows.where(studies.c.id.in_(held))))


def _copy_marks(connection: sa.Connection, export_id: int) -> None:
    findings = "number", "site", "segment", "size", "paris", "histology"
    box = "x", "y", "width", "height"
    marked = (lesion_frames.c.instance_id == export_frames.c.instance_id) & (
        lesion_frames.c.number == export_frames.c.number
    )
    marks = sa.select(export_frames.c.id, *lesions.c[findings], *lesion_frames.c[box])
    marks = marks.select_from(export_frames.join(lesion_frames, marked).join(lesions))
    marks = marks.where(export_frames.c.export_id == export_id)
    connection.execute(export_marks.insert().from_select(["frame_id", *findings, *box], marks))

"""Taking exports off the server."""

import shutil
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit.audit_log import Actor
from haustra.db.engine import Lock, Now
from haustra.db.schema import export_exams, export_frames, exports, studies
from haustra.export import opt_outs
from haustra.export.opt_outs import PatientId, Recorded
from haustra.export.states import NAME_BYTES, ON_SERVER, UNDER_WAY, State, end, root

Ids = Collection[int] | sa.Select[int]

_ROWS_AT_ONCE = 2000
_CHANGED = "Some of its data has since been deleted or corrected. Start it again"


def withdraw(
    connection: sa.Connection,
    *,
    patient_keys: Ids = (),
    study_ids: Ids = (),
    instance_ids: Ids = (),
) -> int:
    """End every export on the server that holds any of these, and return how many.

    Call it with the catalogue lock, before the rows are deleted, moved or corrected, and call
    `sweep` after the commit.
    """
    opt_outs.spread(connection)
    with_study = sa.select(export_exams.c.export_id).join(studies)
    with_study = with_study.where(
        studies.c.patient_id.in_(patient_keys) | studies.c.id.in_(study_ids)
    )
    frames = sa.select(export_frames.c.export_id)
    frames = frames.where(export_frames.c.instance_id.in_(instance_ids))
    holding = exports.c.id.in_(with_study) | exports.c.id.in_(frames)
    return end(connection, holding, State.WITHDRAWN, _CHANGED)


def opt_out(archive: Archive, who: Actor, given: Sequence[PatientId]) -> Recorded:
    """Record opt-outs, and delete the exports on the server that hold those patients."""
    recorded = opt_outs.add(archive.database, who, given)
    sweep(archive)
    return recorded


def withdraw_if_refused(archive: Archive, name: str) -> None:
    """An earlier opt-out may come to cover an export's study, as when the rest of it arrives."""
    refused = sa.select(exports.c.id).where(exports.c.name == name, opt_outs.HOLDS_REFUSED)
    with archive.database.read() as connection:
        if not connection.scalar(refused):
            return
    with archive.database.write(Lock.CATALOGUE) as connection:
        opt_outs.withdraw_exports(connection)
    sweep(archive)


def sweep(archive: Archive) -> None:
    """End the exports whose time is up, and delete the files and snapshots of all that ended."""
    # Listed first: an export's row is committed before its folder is made.
    folders = list(root(archive.settings).glob("[0-9a-f]" * 2 * NAME_BYTES))
    expired = exports.c.expires_at < Now()
    abandoned = UNDER_WAY & ~exports.c.served & (exports.c.leased_until < Now())
    with archive.database.read() as connection:
        listed = sa.select(exports.c.name, expired | abandoned).where(ON_SERVER)
        overdue = dict(connection.execute(listed).all())
    if any(overdue.values()):
        with archive.database.write() as connection:
            end(connection, expired, State.EXPIRED)
            end(connection, abandoned, State.FAILED, "Its command was interrupted")
            overdue = dict(connection.execute(listed).all())
    for folder in folders:
        if folder.name not in overdue:
            # A job that has not yet noticed its end may still write. The next sweep gets that.
            shutil.rmtree(folder, ignore_errors=True)
    _drop_snapshots(archive)


def _drop_snapshots(archive: Archive) -> None:
    """Some rows at a time, so that arriving frames can be written in between."""
    ended = sa.select(exports.c.id).where(~ON_SERVER)
    for table in export_frames, export_exams:
        some = sa.select(table.c.id).where(table.c.export_id.in_(ended)).limit(_ROWS_AT_ONCE)
        while True:
            with archive.database.read() as connection:
                ids = connection.scalars(some).all()
            if not ids:
                break
            with archive.database.write() as connection:
                connection.execute(table.delete().where(table.c.id.in_(ids)))

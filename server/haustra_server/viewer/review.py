"""What needs a person: failures, UID conflicts, held patients, misfiles and rejections."""

from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from haustra import misfiles
from haustra.accounts import Role
from haustra.catalog import lookup, viewer_queries
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import ExamEntry, FrameKey, Indexing, InstanceEntry
from haustra.db.schema import instances
from haustra.jobs import job_queue
from haustra.lifecycle import corrections, failed_objects, patient_details, uid_conflicts
from haustra.lifecycle.iocm import managing
from haustra.lifecycle.patient_details import Person
from haustra.ops.counts import is_behind_on_misfiles, read_status
from haustra_dicom.objects.undo_rejection import undo_note
from haustra_server.viewer.addresses import page_of
from haustra_server.viewer.patient_record import said_of
from haustra_server.web.access import allow
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

_ROWS_A_PAGE = 20

blueprint = Blueprint("review", __name__, url_prefix="/review")


@dataclass(frozen=True)
class Filed:
    """An object, and the exam that it is filed under."""

    instance: InstanceEntry
    exam: ExamEntry
    frame: FrameKey


@blueprint.get("")
def show() -> str:
    with archive().database.read() as connection:
        return render_template(
            "review.html",
            status=read_status(connection),
            failed=page_of(partial(_failed, connection, False), _ROWS_A_PAGE, "failed"),
            dismissed=page_of(partial(_failed, connection, True), _ROWS_A_PAGE, "dismissed"),
            checking=is_behind_on_misfiles(connection),
            misfiles=page_of(partial(_misfiles, connection), _ROWS_A_PAGE, "misfiles"),
            conflicts=page_of(partial(_conflicts, connection), _ROWS_A_PAGE, "conflicts"),
            held=page_of(partial(_held, connection), _ROWS_A_PAGE, "held"),
            notes=page_of(partial(managing.list_notes, connection), _ROWS_A_PAGE, "notes"),
        )


@blueprint.get("/count")
@unrecorded
def count() -> dict[str, int]:
    with archive().database.read() as connection:
        status = read_status(connection)
    return {"count": status.failed + status.conflicts + status.held_patients + status.misfiles}


@blueprint.post("/retry")
@blueprint.post("/retry/<id:instance_id>")
def retry(instance_id: int | None = None) -> ResponseReturnValue:
    with archive().database.write() as connection:
        queued = job_queue.retry_failed(connection, instance_id)
    archive().waker.wake()
    return redirect(url_for(".show", queued=queued), 303)


@blueprint.post("/failed/<id:instance_id>/dismiss")
@unrecorded
def dismiss_failed(instance_id: int) -> ResponseReturnValue:
    failed_objects.dismiss(archive().database, principal(), instance_id)
    return _done("The failure is dismissed. The object stays stored.")


@blueprint.post("/failed/<id:instance_id>/delete")
@allow(Role.ADMIN)
@unrecorded
def discard_failed(instance_id: int) -> ResponseReturnValue:
    return _done(said_of(failed_objects.discard(archive(), principal(), instance_id)))


@blueprint.post("/misfiles/<id:misfile_id>/dismiss")
def dismiss(misfile_id: int) -> ResponseReturnValue:
    with archive().database.write() as connection:
        misfiles.dismiss(connection, misfile_id, principal().name)
    return redirect(url_for(".show", _anchor="misfiles"), 303)


@blueprint.post("/conflicts/<id:instance_id>/keep")
@allow(Role.ADMIN)
@unrecorded
def keep_both(instance_id: int) -> ResponseReturnValue:
    uid_conflicts.keep_both(archive().database, principal(), instance_id)
    return _done("Both objects are kept.")


@blueprint.post("/conflicts/<id:instance_id>/delete")
@allow(Role.ADMIN)
@unrecorded
def discard(instance_id: int) -> ResponseReturnValue:
    return _done(said_of(uid_conflicts.discard(archive(), principal(), instance_id)))


@blueprint.post("/held/<id:key>/keep-apart")
@allow(Role.ADMIN)
@unrecorded
def keep_apart(key: int) -> ResponseReturnValue:
    newest = request.form.get("newest", type=int)
    corrections.keep_apart(archive().database, principal(), key, newest)
    return _done("They stay different patients.")


@blueprint.post("/notes/<id:note_id>/undo")
@allow(Role.ADMIN)
@unrecorded
def undo(note_id: int) -> ResponseReturnValue:
    undo_note(archive(), principal(), note_id)
    return _done("The note is undone.")


@blueprint.post("/notes/<id:note_id>/erase")
@allow(Role.ADMIN)
@unrecorded
def erase(note_id: int) -> ResponseReturnValue:
    agreed = request.form.get("objects", 0, type=int)
    return _done(said_of(managing.erase_withheld(archive(), principal(), note_id, agreed)))


def _done(words: str) -> ResponseReturnValue:
    flash(words, "records")
    return redirect(url_for(".show"), 303)


def _held(
    connection: sa.Connection, limit: int, offset: int
) -> list[list[tuple[Person, list[ExamEntry]]]]:
    return [
        [(one, viewer_queries.studies_of_patient(connection, one.key)) for one in namesakes]
        for namesakes in patient_details.held_namesakes(connection, limit, offset)
    ]


def _failed(connection: sa.Connection, dismissed: bool, limit: int, offset: int) -> list[Filed]:
    which = instances.c.failure_dismissed == dismissed
    found = lookup.list_instances(
        connection, which, state=Indexing.FAILED, limit=limit, offset=offset
    )
    return [_filed(connection, instance) for instance in found]


def _conflicts(connection: sa.Connection, limit: int, offset: int) -> list[list[Filed]]:
    """The first object with each UID, and one that came later."""
    later = lookup.list_instances(connection, lookup.OPEN_CONFLICT, limit=limit, offset=offset)
    pairs = [(lookup.find_instance(connection, one.sop_instance_uid), one) for one in later]
    return [[_filed(connection, instance) for instance in pair] for pair in pairs]


def _misfiles(connection: sa.Connection, limit: int, offset: int) -> list[tuple[int, Filed, Filed]]:
    def filed(frame: FrameRef) -> Filed:
        return _filed(connection, lookup.find_frame(connection, frame), frame.number)

    flags = misfiles.open_misfiles(connection, limit, offset)
    return [(flag.id, filed(flag.first), filed(flag.second)) for flag in flags]


def _filed(connection: sa.Connection, instance: InstanceEntry, number: int = 1) -> Filed:
    exam = lookup.find_study(connection, instance.exam_id)
    return Filed(instance, exam, FrameKey(instance.id, number))

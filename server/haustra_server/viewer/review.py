"""What needs a person: failures, UID conflicts, held patients and possible misfiles."""

from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa
from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from haustra import catalog, ledger, misfiles, worklist
from haustra.catalog import ExamEntry, FrameKey, Indexing, InstanceEntry
from haustra.records import FrameRef
from haustra.status import read_status
from haustra_server.viewer.addresses import page_of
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
            failed=page_of(partial(_failed, connection), _ROWS_A_PAGE, "failed"),
            misfiles=page_of(partial(_misfiles, connection), _ROWS_A_PAGE, "misfiles"),
            conflicts=page_of(partial(_conflicts, connection), _ROWS_A_PAGE, "conflicts"),
            held=page_of(partial(worklist.namesakes, connection), _ROWS_A_PAGE, "held"),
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
        queued = ledger.retry_failed(connection, instance_id)
    archive().waker.wake()
    return redirect(url_for(".show", queued=queued), 303)


@blueprint.post("/misfiles/<id:misfile_id>/dismiss")
def dismiss(misfile_id: int) -> ResponseReturnValue:
    with archive().database.write() as connection:
        misfiles.dismiss(connection, misfile_id, principal().name)
    return redirect(url_for(".show", _anchor="misfiles"), 303)


def _failed(connection: sa.Connection, limit: int, offset: int) -> list[Filed]:
    found = catalog.list_instances(connection, state=Indexing.FAILED, limit=limit, offset=offset)
    return [_filed(connection, instance) for instance in found]


def _conflicts(connection: sa.Connection, limit: int, offset: int) -> list[list[Filed]]:
    """The first object with each UID, and one that came later."""
    later = catalog.list_instances(connection, conflict=True, limit=limit, offset=offset)
    pairs = [(catalog.find_instance(connection, one.sop_instance_uid), one) for one in later]
    return [[_filed(connection, instance) for instance in pair] for pair in pairs]


def _misfiles(connection: sa.Connection, limit: int, offset: int) -> list[tuple[int, Filed, Filed]]:
    def filed(frame: FrameRef) -> Filed:
        return _filed(connection, catalog.find_frame(connection, frame), frame.number)

    flags = misfiles.open_misfiles(connection, limit, offset)
    return [(flag.id, filed(flag.first), filed(flag.second)) for flag in flags]


def _filed(connection: sa.Connection, instance: InstanceEntry, number: int = 1) -> Filed:
    exam = catalog.find_exam(connection, instance.exam_id)
    return Filed(instance, exam, FrameKey(instance.id, number))

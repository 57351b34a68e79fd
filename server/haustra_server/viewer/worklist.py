"""The worklist, links from a reporting system, and the pulse that keeps pages live."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from haustra.audit.audit_log import Action
from haustra.audit.change_stamp import change_stamp
from haustra.catalog import lookup, viewer_queries
from haustra.catalog.lookup import ExamEntry
from haustra.errors import InvalidInputError, NotFoundError
from haustra.jobs import heartbeats
from haustra.lesions import lesions_of_studies
from haustra_server.viewer.addresses import page_of
from haustra_server.viewer.typed_days import split_days
from haustra_server.web.auditing import recorded_as, unrecorded
from haustra_server.web.context import archive

_EXAMS_A_PAGE = 30
_THUMBNAILS = 4
_LONGEST_SEARCH = 200

blueprint = Blueprint("worklist", __name__)


@blueprint.get("/")
@recorded_as(Action.LIST, "worklist")
def show() -> str:
    text = request.args.get("q", "").strip()
    if len(text) > _LONGEST_SEARCH:
        raise InvalidInputError(f"A search has at most {_LONGEST_SEARCH} characters")
    with archive().database.read() as connection:
        stamp = change_stamp(connection)
        rest, days = split_days(text, datetime.now().astimezone().date())
        # An ID or accession number may look like a date.
        if days and lookup.list_studies(connection, text=text, limit=1):
            rest, days = text, []
        page = page_of(
            lambda limit, offset: lookup.list_studies(
                connection, text=rest, days=days, limit=limit, offset=offset
            ),
            _EXAMS_A_PAGE,
        )
        rows = _rows(connection, page.items)
    return render_template("worklist.html", text=text, days=days, page=page, stamp=stamp, **rows)


@blueprint.get("/open")
@recorded_as(Action.LIST, "link to an exam")
def follow_link() -> ResponseReturnValue:
    accession, study_uid = (request.args.get(name, "").strip() for name in ("accession", "study"))
    if not (accession or study_uid):
        raise InvalidInputError("The link must give an accession or a study")
    with archive().database.read() as connection:
        exams = viewer_queries.linked_studies(connection, accession, study_uid)
        if not exams:
            raise NotFoundError("No exam fits the link. Its images may not have arrived yet")
        if len(exams) == 1:
            return redirect(url_for("exam.show", exam_id=exams[0].id))
        return render_template("choice.html", **_rows(connection, exams))


@blueprint.get("/pulse")
@unrecorded
def pulse() -> dict[str, str]:
    with archive().database.read() as connection:
        return {"stamp": change_stamp(connection), "trouble": _trouble(connection)}


def _trouble(connection: sa.Connection) -> str:
    errors = [worker.error for worker in heartbeats.alive(connection)]
    if None in errors:
        return ""
    cause = f"The model cannot load: {errors[0]}" if errors else "No worker is running"
    return f"{cause.rstrip('.')}. New frames are stored, but wait to become searchable."


def _rows(connection: sa.Connection, exams: Sequence[ExamEntry]) -> dict[str, Any]:
    ids = [exam.id for exam in exams]
    return {
        "exams": exams,
        "thumbnails": viewer_queries.first_frames(connection, ids, _THUMBNAILS),
        "lesions": Counter(lesion.exam_id for lesion in lesions_of_studies(connection, ids)),
    }

"""An exam's lesions beside its frames, and the form that enters one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple

import sqlalchemy as sa
from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from haustra import lesions
from haustra.catalog import lookup, viewer_queries
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import FrameKey
from haustra.errors import NotFoundError, validated
from haustra.lesions import Findings, Lesion, LesionFrame, Region
from haustra.search.parameters import parse_parameters
from haustra_server.viewer.cards import LesionSummary
from haustra_server.web.auditing import editing
from haustra_server.web.context import archive

_DONE = "", 204

blueprint = Blueprint("lesions_panel", __name__, url_prefix="/frames/<frame:frame>/lesions")


@blueprint.get("")
def panel(frame: FrameKey) -> str:
    with archive().database.read() as connection:
        instance = lookup.find_frame(connection, frame)
        rows = []
        for lesion in lesions.lesions_of_study(connection, instance.exam_id):
            mark = _mark_on(lesion, instance.frame(frame.number))
            first = [
                FrameKey(lookup.find_frame(connection, one.frame).id, one.frame_number)
                for one in lesion.frames[:1]
            ]
            region = astuple(mark.region) if mark and mark.region else None
            rows.append((lesion, LesionSummary.of(lesion, own=True), bool(mark), region, first))
    rows.sort(key=lambda row: not row[2])
    return render_template("lesions.html", frame=frame, rows=rows)


@blueprint.get("/new")
@blueprint.get("/<id:lesion_id>")
def form(frame: FrameKey, lesion_id: int | None = None) -> str:
    with archive().database.read() as connection:
        instance = lookup.find_frame(connection, frame)
        exam = lookup.find_study(connection, instance.exam_id)
        lesion = _of_exam(connection, lesion_id, exam.id) if lesion_id is not None else None
        others = {
            each.id for each in viewer_queries.studies_of_patient(connection, exam.patient_key)
        }
        elsewhere = lesions.lesions_of_studies(connection, others - {exam.id})
    linked = {one.id for one in lesion.linked} if lesion else set()
    return render_template(
        "lesion_form.html",
        frame=frame,
        lesion=lesion,
        mark=lesion and _mark_on(lesion, instance.frame(frame.number)),
        linkable=[other for other in elsewhere if other.id not in linked],
        region=request.args.get("region"),
    )


@blueprint.post("/new")
@blueprint.post("/<id:lesion_id>")
def save(frame: FrameKey, lesion_id: int | None = None) -> ResponseReturnValue:
    """One transaction, so that a refused link or region leaves no half-entered lesion."""
    findings = _findings()
    with _changing(frame, lesion_id, "changed") as (connection, study_id, ref):
        if lesion_id is not None:
            lesion = lesions.update_lesion(connection, lesion_id, findings, _revision())
        else:
            lesion = lesions.create_lesion(connection, study_id, findings)
        shown = request.form.get("shown")
        if shown == "no":
            lesions.remove_frame(connection, lesion.id, ref)
        elif shown in ("frame", "box"):
            lesions.add_frame(connection, lesion.id, ref, _region() if shown == "box" else None)
        if "unlink" in request.form:
            lesions.unlink(connection, lesion.id)
        if 0 < (other := request.form.get("link", 0, type=int)) < 1 << 31:
            lesions.link(connection, lesion.id, other)
    return _DONE


@blueprint.post("/<id:lesion_id>/frame")
def add_frame(frame: FrameKey, lesion_id: int) -> ResponseReturnValue:
    with _changing(frame, lesion_id, "marked") as (connection, _, ref):
        lesions.add_frame(connection, lesion_id, ref, _region(), _revision())
    return _DONE


@blueprint.post("/<id:lesion_id>/delete")
def delete(frame: FrameKey, lesion_id: int) -> ResponseReturnValue:
    with _changing(frame, lesion_id, "deleted") as (connection, _, _):
        lesions.delete_lesion(connection, lesion_id, _revision())
    return _DONE


@contextmanager
def _changing(
    frame: FrameKey, lesion_id: int | None, done: str
) -> Iterator[tuple[sa.Connection, int, FrameRef]]:
    with editing(f"{done} lesion {lesion_id}" if lesion_id else "new lesion") as connection:
        instance = lookup.find_frame(connection, frame)
        if lesion_id is not None:
            _of_exam(connection, lesion_id, instance.exam_id)
        yield connection, instance.exam_id, instance.frame(frame.number)


def _of_exam(connection: sa.Connection, lesion_id: int, study_id: int) -> Lesion:
    if (lesion := lesions.find_lesion(connection, lesion_id)).exam_id != study_id:
        raise NotFoundError("The exam has no such lesion")
    return lesion


def _mark_on(lesion: Lesion, frame: FrameRef) -> LesionFrame | None:
    return next((mark for mark in lesion.frames if mark.frame == frame), None)


def _findings() -> Findings:
    return validated(
        Findings,
        {name: request.form[name] for name in Findings.model_fields if name in request.form},
    )


def _revision() -> int | None:
    return request.form.get("revision", type=int)


def _region() -> Region | None:
    return parse_parameters({"region": request.form.get("region")}).rectangle

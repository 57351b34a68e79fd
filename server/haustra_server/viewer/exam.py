"""The reading screen. The page holds one frame; scripts fetch the filmstrip and the results."""

import hashlib
from dataclasses import asdict
from typing import Any

from flask import Blueprint, render_template

from haustra.audit import audit_log
from haustra.audit.change_stamp import change_stamp
from haustra.catalog import lookup, viewer_queries
from haustra.catalog.lookup import ExamEntry, FrameKey
from haustra.lesions import lesions_of_studies, lesions_of_study
from haustra_server.viewer import live
from haustra_server.viewer.frame_geometry import whole_sheet
from haustra_server.web import auditing
from haustra_server.web.context import archive

blueprint = Blueprint("exam", __name__)


@blueprint.get("/exams/<id:exam_id>")
def show(exam_id: int) -> str:
    with archive().database.read() as connection:
        first = viewer_queries.first_frames(connection, [exam_id], 1)[exam_id]
    return _screen(exam_id, first[0] if first else None)


@blueprint.get("/frames/<frame:frame>")
def at_frame(frame: FrameKey) -> str:
    with archive().database.read() as connection:
        study_id = lookup.find_frame(connection, frame).exam_id
    return _screen(study_id, frame)


@blueprint.get("/frames/<frame:frame>/sheet")
def sheet(frame: FrameKey) -> dict[str, Any]:
    with archive().database.read() as connection:
        return asdict(whole_sheet(connection, lookup.find_frame(connection, frame), frame.number))


@blueprint.get("/exams/<id:exam_id>/strip")
def strip(exam_id: int) -> dict[str, Any]:
    """The exam's objects in order, and the frames that show each lesion."""
    with archive().database.read() as connection:
        marks = [
            (lookup.find_frame(connection, shown.frame).id, shown.frame_number, lesion.number)
            for lesion in lesions_of_study(connection, exam_id)
            for shown in lesion.frames
        ]
        return {
            "reels": [*map(vars, viewer_queries.filmstrip_objects(connection, exam_id))],
            "marks": marks,
        }


def record_view(exam: ExamEntry) -> None:
    auditing.record(audit_log.Action.VIEW, [exam.study_instance_uid])


def _screen(study_id: int, frame: FrameKey | None) -> str:
    with archive().database.read() as connection:
        stamp = change_stamp(connection)
        exam = lookup.find_study(connection, study_id)
        history = viewer_queries.studies_of_patient(connection, exam.patient_key)
        lesions = lesions_of_studies(connection, [each.id for each in history])
        filmstrip = viewer_queries.filmstrip_objects(connection, study_id)
    record_view(exam)
    return render_template(
        "exam.html",
        exam=exam,
        history=history[::-1],
        lesions=lesions,
        frame=frame,
        sheet=frame and sheet(frame),
        stamp=stamp,
        filing=live.filing(exam),
        # When this changes, the page searches again.
        version=hashlib.sha256(repr((history, lesions, filmstrip)).encode()).hexdigest(),
    )

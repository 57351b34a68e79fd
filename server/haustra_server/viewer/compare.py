"""Two frames side by side, what the clinician says of them, and opening another patient's case."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from haustra import lesions
from haustra.audit import audit_log
from haustra.audit.change_stamp import change_stamp
from haustra.catalog import lookup
from haustra.catalog.lookup import FrameKey
from haustra.errors import InvalidInputError, NotIndexedError, UnavailableError, UndecodableError
from haustra.lesions import Findings, Lesion, verdicts
from haustra.lesions.verdicts import Judgement
from haustra.search.parameters import parse_parameters
from haustra_server.viewer import live, wording
from haustra_server.viewer.alignment import align
from haustra_server.viewer.cards import LesionSummary
from haustra_server.viewer.exam import record_view
from haustra_server.viewer.frame_geometry import blanked_sheet, whole_sheet
from haustra_server.web import auditing
from haustra_server.web.context import archive, principal

PAIR = "/compare/<frame:a>/<frame:b>"

blueprint = Blueprint("compare", __name__)


@blueprint.get(PAIR)
def show(a: FrameKey, b: FrameKey) -> str:
    """The page is `a`'s patient's. Nothing that names another patient reaches its template."""
    with archive().database.read() as connection:
        stamp = change_stamp(connection)
        ours, theirs = lookup.find_frame(connection, a), lookup.find_frame(connection, b)
        exam, other = (lookup.find_study(connection, one.exam_id) for one in (ours, theirs))
        own = exam.patient_key == other.patient_key
        sheets = (
            whole_sheet(connection, ours, a.number),
            (whole_sheet if own else blanked_sheet)(connection, theirs, b.number),
        )
        frames = ours.frame(a.number), theirs.frame(b.number)
        shown = lesions.lesions_of_frames(connection, frames)
        offered = [lesions.lesions_of_study(connection, one.id) for one in (exam, other)]
        [judged] = verdicts.of_pairs(connection, [(a, b)])
    record_view(exam)
    auditing.record(
        audit_log.Action.VIEW, [other.study_instance_uid], "" if own else "blanked picture"
    )
    alignment, unchecked = None, ""
    if not live.is_refresh():
        try:
            alignment = align(archive(), *frames, parse_parameters(_search()))
        except (NotIndexedError, UnavailableError, UndecodableError) as error:
            unchecked = str(error)
    linked = {one.id for lesion in shown[0] for one in lesion.linked}
    return render_template(
        "compare.html",
        a=a,
        b=b,
        exam=exam,
        own=own,
        same_exam=exam.id == other.id,
        date=other.study_date,
        sheets=[asdict(sheet) for sheet in sheets],
        alignment=alignment and asdict(alignment),
        unchecked=unchecked,
        search=_search(),
        stamp=stamp,
        filing=live.filing(exam, other),
        findings=[
            [LesionSummary.of(lesion, own=True) for lesion in shown[0]],
            [LesionSummary.of(lesion, own=own) for lesion in shown[1]],
        ],
        verdicts=judged,
        linkable=list(zip(shown, offered, strict=True)) if own and exam.id != other.id else None,
        linked=any(lesion.id in linked for lesion in shown[1]),
    )


@blueprint.post(f"{PAIR}/verdict")
def judge(a: FrameKey, b: FrameKey) -> ResponseReturnValue:
    if (given := request.form.get("judgement")) not in list(Judgement):
        raise InvalidInputError("A verdict is same-lesion or wrong-match")
    with auditing.editing("verdict") as connection:
        for frame in a, b:
            lookup.find_frame(connection, frame)
        parted = verdicts.record(connection, a, b, Judgement(given), principal().name)
    return _back_to(a, b, parted)


@blueprint.post(f"{PAIR}/verdict/take-back")
def take_back(a: FrameKey, b: FrameKey) -> ResponseReturnValue:
    with auditing.editing("verdict taken back") as connection:
        parted = verdicts.take_back(connection, a, b, principal().name)
    return _back_to(a, b, parted)


@blueprint.post(f"{PAIR}/link")
def link(a: FrameKey, b: FrameKey) -> ResponseReturnValue:
    with auditing.editing("linked lesions") as connection:
        lesions.link(connection, _chosen(connection, a, "a"), _chosen(connection, b, "b"))
    return _back_to(a, b)


@blueprint.get("/frames/<frame:frame>/blanked")
@auditing.recorded_as(audit_log.Action.VIEW, "blanked picture")
def blanked(frame: FrameKey) -> dict[str, Any]:
    with archive().database.read() as connection:
        instance = lookup.find_frame(connection, frame)
        return asdict(blanked_sheet(connection, instance, frame.number))


@blueprint.post("/frames/<frame:frame>/open")
def open_case(frame: FrameKey) -> ResponseReturnValue:
    source = request.form.get("from", 0, type=int)
    with archive().database.read() as connection:
        study_uid = lookup.find_frame(connection, frame).study_instance_uid
        came_from = lookup.find_study(connection, source) if 0 < source < 1 << 31 else None
    detail = f"from exam {came_from.study_instance_uid}" if came_from else ""
    auditing.record(audit_log.Action.OPEN_CASE, [study_uid], detail)
    return redirect(url_for("exam.at_frame", frame=frame), 303)


def _search() -> dict[str, Any]:
    """What the address says of the search that led here."""
    return {name: request.args.get(name) for name in ("mode", "region")}


def _back_to(a: FrameKey, b: FrameKey, parted: Sequence[Lesion] = ()) -> ResponseReturnValue:
    for lesion in parted:
        flash(f"Lesion {lesion.number} of {wording.day(lesion.study_date)}", "unlinked")
    return redirect(url_for(".show", a=a, b=b, **_search()), 303)


def _chosen(connection: sa.Connection, frame: FrameKey, side: str) -> int:
    """The exam's lesion that the form names, or a new one. Either is then marked on the frame."""
    instance = lookup.find_frame(connection, frame)
    ref = instance.frame(frame.number)
    offered = {str(one.id): one for one in lesions.lesions_of_study(connection, instance.exam_id)}
    chosen = request.form.get(side, "" if offered else "new")
    if chosen == "new":
        lesion = lesions.create_lesion(connection, instance.exam_id, Findings())
    elif chosen in offered:
        lesion = offered[chosen]
    else:
        raise InvalidInputError("The exams' lesions have changed: look at them again")
    # Marking a frame again would remove its box.
    if all(mark.frame != ref for mark in lesion.frames):
        lesions.add_frame(connection, lesion.id, ref)
    return lesion.id

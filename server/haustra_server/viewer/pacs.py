"""The dialog that sends a frame's depth map or an exam's confirmed priors to the PACS."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from haustra.catalog import lookup
from haustra.catalog.lookup import FrameKey
from haustra.db.schema import errands as rows
from haustra.errors import InvalidInputError, NotIndexedError
from haustra.pacs import outbox
from haustra.pacs.outbox import Kind
from haustra.pacs.results import requesting
from haustra.pacs.results.confirmed_priors import confirmed_frames
from haustra.pacs.results.sources import Source
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

_MOST_SHOWN = 50

blueprint = Blueprint("pacs_dialog", __name__, url_prefix="/frames/<frame:frame>/pacs")


@blueprint.app_template_global()
def has_pacs() -> bool:
    return bool(requesting.destinations(archive().database))


@blueprint.get("")
def dialog(frame: FrameKey) -> str:
    obstacles, confirmed = {}, list[Source]()
    with archive().database.read() as connection:
        study_id = lookup.find_frame(connection, frame).exam_id
        try:
            requesting.depth_source(connection, frame)
        except (InvalidInputError, NotIndexedError) as error:
            obstacles[Kind.DEPTH_MAP] = str(error)
        try:
            confirmed, _ = confirmed_frames(connection, study_id)
        except InvalidInputError as error:
            obstacles[Kind.CONFIRMED_PRIORS] = str(error)
    return render_template(
        "pacs.html",
        frame=frame,
        peers=[*requesting.destinations(archive().database)],
        obstacles=obstacles,
        priors=[source for source in confirmed if source.filing.study_id != study_id],
    )


@blueprint.get("/states")
def states(frame: FrameKey) -> str:
    with archive().database.read() as connection:
        of_exam = rows.c.study_id == lookup.find_frame(connection, frame).exam_id
        this = (rows.c.kind != Kind.DEPTH_MAP.value) | (rows.c.key == requesting.frame_key(frame))
        found = outbox.list_errands(connection, of_exam, this, limit=_MOST_SHOWN)
    return render_template("pacs_states.html", errands=found)


@blueprint.post("/depth-map")
@unrecorded
def send_depth_map(frame: FrameKey) -> ResponseReturnValue:
    requesting.ask_for_depth_map(archive().database, principal(), frame, request.form.get("peer"))
    return "", 204


@blueprint.post("/confirmed-priors")
@unrecorded
def send_confirmed_priors(frame: FrameKey) -> ResponseReturnValue:
    database = archive().database
    with database.read() as connection:
        study_id = lookup.find_frame(connection, frame).exam_id
    requesting.ask_for_confirmed_priors(database, principal(), study_id, request.form.get("peer"))
    return "", 204

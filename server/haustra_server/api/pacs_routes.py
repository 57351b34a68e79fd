"""Sending results to the PACS, and following them and the other errands to peers."""

from functools import partial

from flask import Response, url_for
from pydantic import BaseModel, Field

from haustra.pacs import outbox
from haustra.pacs.outbox import Errand, State
from haustra.pacs.results import requesting
from haustra.search.whole_study import study_by_uid
from haustra_server.api.common import (
    FRAME,
    Choice,
    FramePath,
    Page,
    Paging,
    Strict,
    api_blueprint,
    as_json,
)
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("pacs")


class Destination(Strict):
    peer: str | None = Field(None, description="Its AE title, if more than one peer takes results.")


class FrameDestination(Destination, Choice):
    pass


class ExamDestination(Destination):
    exam_id: int | None = Field(
        None, ge=1, lt=1 << 31, description="Picks among exams that share the UID."
    )


class SentStudyPath(BaseModel):
    uid: str = Field(description="The Study Instance UID.")


class ErrandPath(BaseModel):
    id: int = Field(lt=1 << 31)


class ErrandFilter(Paging):
    state: State | None = None


class OneErrand(BaseModel):
    errand: Errand


class Errands(Page[Errand]):
    pass


@blueprint.post(f"{FRAME}/depth/send", responses={202: OneErrand})
@unrecorded
def send_depth_map(path: FramePath, query: FrameDestination) -> Response:
    """Send the frame's depth map to the PACS, as a Secondary Capture"""
    frame = path.frame(query.sha256)
    return _accepted(
        requesting.ask_for_depth_map(archive().database, principal(), frame, query.peer)
    )


@blueprint.post("/studies/<uid>/confirmed-priors/send", responses={202: OneErrand})
@unrecorded
def send_confirmed_priors(path: SentStudyPath, query: ExamDestination) -> Response:
    """Send the exam's confirmed priors to the PACS, as a Key Object Selection"""
    database = archive().database
    with database.read() as connection:
        study_id = study_by_uid(connection, path.uid, query.exam_id).study_id
    return _accepted(
        requesting.ask_for_confirmed_priors(database, principal(), study_id, query.peer)
    )


@blueprint.get("/errands", responses={200: Errands})
def list_errands(query: ErrandFilter) -> Response:
    """List results to send, priors to fetch and commitments to report, the last asked first"""
    with archive().database.read() as connection:
        fetch = partial(outbox.list_errands, connection, state=query.state)
        return as_json(Errands.of(query, fetch))


@blueprint.get("/errands/<int:id>", responses={200: OneErrand})
def errand(path: ErrandPath) -> Response:
    """How an errand stands"""
    with archive().database.read() as connection:
        return as_json(OneErrand(errand=outbox.find(connection, path.id)))


def _accepted(asked: Errand) -> Response:
    response = as_json(OneErrand(errand=asked))
    response.status_code, response.location = 202, url_for(".errand", id=asked.id)
    return response

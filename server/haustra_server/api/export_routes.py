"""Research exports, and de-identified search within them."""

from functools import partial
from typing import Any

from flask import Response, request, url_for
from flask_openapi3.types import ResponseDict
from flask_openapi3.utils import parse_body
from pydantic import BaseModel, Field, RootModel, ValidationError

from haustra.accounts import Role
from haustra.errors import InvalidInputError, explain
from haustra.export import download, listing, selection, snapshot
from haustra.export.cohort import Order
from haustra.export.listing import Export
from haustra.export.review import Review, ReviewFrame
from haustra.export.searching import Asked, Finished, Shown
from haustra.export.selection import Count
from haustra_server.api.common import Given, Page, Paging, Strict, api_blueprint, as_json
from haustra_server.api.search_routes import Upload, uploaded_picture
from haustra_server.web.access import allow
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal
from haustra_server.web.limits import MAX_JSON_BYTES

blueprint = api_blueprint("exports")
for_research = allow(Role.RESEARCHER, Role.ADMIN)
for_admins = allow(Role.ADMIN)

# flask-openapi3 would demand the body, so it is described here and read by `_order`.
blueprint.components_schemas.update(parse_body(Order)[1])
_ORDER: dict[str, Any] = {
    "requestBody": {
        "required": False,
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Order"}}},
    }
}
_ZIP: ResponseDict = {code: {"content": {"application/zip": {}}} for code in (200, 206)}
_FRAME = "/exports/<export>/frames/<frame_id>"
_REVIEWED = "/exports/<export>/review/<frame_id>"


class ExportPath(BaseModel):
    export: str = Field(description="The export's id.")


class ExportFramePath(ExportPath):
    frame_id: str = Field(description="As in the export's manifest.")


class ExportState(RootModel[Export]):
    pass


class Exports(Page[Export]):
    pass


class CohortCount(RootModel[Count]):
    pass


class ExportFrames(Page[Shown]):
    pass


class ReviewPaging(Paging):
    held_back: bool | None = Field(None, description="Only those held back, or only the others.")


class ReviewFrames(Page[ReviewFrame]):
    pass


class ReviewChoice(Strict):
    keep: bool = Field(description="False drops the frame. True restores one that was held back.")


class ReviewedFrame(RootModel[ReviewFrame]):
    pass


class ExportSearch(Asked, Given):
    pass


class ExportResults(BaseModel):
    results: list[Shown] = Field(description="Highest score first, and never the query itself.")


@blueprint.post("/exports/count", responses={200: CohortCount}, openapi_extensions=_ORDER)
@for_research
@unrecorded
def count() -> Response:
    """Count the frames that an export would start from"""
    return as_json(CohortCount(selection.count(archive(), principal(), _order())))


@blueprint.post("/exports", responses={202: ExportState}, openapi_extensions=_ORDER)
@for_research
@unrecorded
def start() -> Response:
    """Start an export. With no body, it is of everything, in the caller's own project"""
    name = snapshot.start(archive(), principal(), _order())
    answer = _state(name)
    answer.status_code, answer.location = 202, url_for(".follow", export=name)
    return answer


@blueprint.get("/exports", responses={200: Exports})
@for_research
@unrecorded
def list_exports(query: Paging) -> Response:
    """List the exports of the caller's projects, or all for an admin, newest first"""
    with archive().database.read() as connection:
        return as_json(Exports.of(query, partial(listing.list_exports, connection, principal())))


@blueprint.get("/exports/<export>", responses={200: ExportState})
@for_research
@unrecorded
def follow(path: ExportPath) -> Response:
    """An export's state and progress"""
    return _state(path.export)


@blueprint.post("/exports/<export>/cancel", responses={200: ExportState})
@for_research
@unrecorded
def cancel(path: ExportPath) -> Response:
    """Stop an export, or take a finished one off the server"""
    listing.cancel(archive(), principal(), path.export)
    return _state(path.export)


@blueprint.get("/exports/<export>/review", responses={200: ReviewFrames})
@for_admins
@unrecorded
def review(path: ExportPath, query: ReviewPaging) -> Response:
    """List the frames of an export that is in review, the most doubtful first"""
    return as_json(ReviewFrames.of(query, partial(_review(path).page, held_back=query.held_back)))


@blueprint.get(f"{_REVIEWED}/image.png", responses={200: {"content": {"image/png": {}}}})
@for_admins
@unrecorded
def review_picture(path: ExportFramePath) -> Response:
    """A frame in review, exactly as it would leave"""
    return Response(_review(path).picture(path.frame_id), mimetype="image/png")


@blueprint.put(_REVIEWED, responses={200: ReviewedFrame})
@for_admins
@unrecorded
def choose(path: ExportFramePath, body: ReviewChoice) -> Response:
    """Drop a frame from an export that is in review, or restore one"""
    return as_json(ReviewedFrame(_review(path).choose(path.frame_id, body.keep)))


@blueprint.post("/exports/<export>/release", responses={200: ExportState})
@for_admins
@unrecorded
def release(path: ExportPath) -> Response:
    """Let the researcher have an export. It is packed again if a frame was dropped or restored"""
    with archive().database.read() as connection:
        export = listing.find_export(connection, principal(), path.export)
    if not export.downloadable:
        _review(path).release()
    return _state(path.export)


@blueprint.get("/exports/<export>/download", responses=_ZIP)
@for_research
@unrecorded
def fetch(path: ExportPath) -> Response:
    """The data set as a ZIP file. Range and If-Range resume a download"""
    export, stage = listing.open_finished(archive(), principal(), path.export)
    answer = Response(iter(()), mimetype="application/zip")
    answer.content_length = size = export.size or 0
    answer.set_etag(str(export.sha256))
    answer.headers.set("Content-Disposition", "attachment", filename=f"haustra-{export.id}.zip")
    answer.make_conditional(request, accept_ranges=True, complete_length=size)
    if answer.status_code == 412:
        answer.set_data(b"")
    elif request.method == "GET" and answer.status_code in (200, 206):
        part = answer.content_range
        span = range(part.start or 0, part.stop or size)
        answer.response = download.begin(archive(), principal(), export, stage, span)
    return answer


@blueprint.get("/exports/<export>/frames", responses={200: ExportFrames})
@for_research
@unrecorded
def frames(path: ExportPath, query: Paging) -> Response:
    """List a finished export's frames, in the manifest's order"""
    return as_json(ExportFrames.of(query, _finished(path).page))


@blueprint.get(f"{_FRAME}/preview.jpg", responses={200: {"content": {"image/jpeg": {}}}})
@for_research
@unrecorded
def preview(path: ExportFramePath) -> Response:
    """A frame's cleaned picture, small"""
    return Response(_finished(path).preview(path.frame_id), mimetype="image/jpeg")


@blueprint.get(f"{_FRAME}/similar", responses={200: ExportResults})
@for_research
@unrecorded
def similar(path: ExportFramePath, query: ExportSearch) -> Response:
    """Find the export's frames most like one of them"""
    return as_json(ExportResults(results=_finished(path).search(path.frame_id, query)))


@blueprint.post("/exports/<export>/search", responses={200: ExportResults})
@for_research
@unrecorded
def by_picture(path: ExportPath, query: ExportSearch, form: Upload) -> Response:
    """Find the export's frames most like a picture, which is not kept"""
    return as_json(ExportResults(results=_finished(path).search(uploaded_picture(), query)))


def _order() -> Order:
    """Nothing that was sent is ignored, since that would export more than was asked for."""
    if request.values or request.files:
        raise InvalidInputError(
            "Send the order as a JSON body, with Content-Type: application/json"
        )
    request.max_content_length = MAX_JSON_BYTES
    try:
        return Order.model_validate_json(request.get_data().strip() or "{}")
    except ValidationError as error:
        raise InvalidInputError(explain(error, depth=2)) from None


def _state(name: str) -> Response:
    with archive().database.read() as connection:
        return as_json(ExportState(listing.find_export(connection, principal(), name)))


def _review(path: ExportPath) -> Review:
    return Review(archive(), principal(), path.export)


def _finished(path: ExportPath) -> Finished:
    return Finished(archive(), principal(), path.export)

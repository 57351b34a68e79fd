"""Lesions, and the import of their histology."""

from functools import partial

from flask import Response, request, url_for
from flask_openapi3.models.file import FileStorage
from pydantic import BaseModel, Field, RootModel

from haustra import lesions, pathology
from haustra.audit.audit_log import Action
from haustra.catalog.lookup import find_frame
from haustra.errors import InvalidInputError
from haustra.lesions import Findings, Histology, LesionFrame, Paris, Region, Segment
from haustra_server.api.common import (
    FRAME,
    Choice,
    FramePath,
    Given,
    Page,
    Paging,
    Revision,
    Strict,
    api_blueprint,
    as_json,
)
from haustra_server.web.auditing import editing, recorded_as, unrecorded
from haustra_server.web.context import archive, principal

LESION = "/lesions/<int:lesion_id>"
_MAX_ID = (1 << 63) - 1

blueprint = api_blueprint("lesions")


class OneLesion(RootModel[lesions.Lesion]):
    pass


class Lesions(Page[lesions.Lesion]):
    pass


class ImportPlan(RootModel[pathology.Plan]):
    pass


class LesionPath(BaseModel):
    lesion_id: int = Field(le=_MAX_ID)


class LesionFramePath(LesionPath, FramePath):
    pass


class LesionFilter(Paging):
    study: str | None = Field(None, description="A Study Instance UID.")
    segment: Segment | None = None
    paris: Paris | None = None
    histology: Histology | None = None


class NewLesion(Findings):
    frames: list[LesionFrame] = Field(
        min_length=1, max_length=1000, description="Of one exam, which becomes the lesion's."
    )


class Changes(Revision, Findings):
    pass


class MarkedFrame(Revision, Choice):
    pass


class Marking(Strict):
    region: Region | None = None


class Link(Strict):
    lesion_id: int = Field(ge=0, le=_MAX_ID, description="In another exam of the same patient.")


class LabFile(Given):
    file: FileStorage = Field(description="CSV or XLSX. It is not kept.")


class LabOptions(pathology.Options, Given):
    pass


class Approval(LabOptions):
    token: str = Field(description="From the preview.")


@blueprint.get("/lesions", responses={200: Lesions})
def listed(query: LesionFilter) -> Response:
    """List lesions, newest exam first"""
    with archive().database.read() as connection:
        fetch = partial(
            lesions.list_lesions,
            connection,
            study_uid=query.study,
            segment=query.segment,
            paris=query.paris,
            histology=query.histology,
        )
        return as_json(Lesions.of(query, fetch))


@blueprint.get(f"{FRAME}/lesions", responses={200: Lesions})
def of_frame(path: FramePath, query: Choice) -> Response:
    """List the lesions that a frame shows"""
    frame = path.frame(query.sha256)
    with archive().database.read() as connection:
        find_frame(connection, frame)
        [found] = lesions.lesions_of_frames(connection, [frame])
    return as_json(Lesions(items=found, next=None))


@blueprint.post("/lesions", responses={201: OneLesion})
def create(body: NewLesion) -> Response:
    """Record a lesion"""
    with editing("new lesion", body.frames[0].frame) as connection:
        study_id = find_frame(connection, body.frames[0].frame).exam_id
        lesion = lesions.create_lesion(connection, study_id, body, body.frames)
    response = as_json(OneLesion(lesion))
    response.status_code, response.location = 201, url_for(".describe", lesion_id=lesion.id)
    return response


@blueprint.get(LESION, responses={200: OneLesion})
def describe(path: LesionPath) -> Response:
    """Describe a lesion"""
    with archive().database.read() as connection:
        return as_json(OneLesion(lesions.find_lesion(connection, path.lesion_id)))


@blueprint.patch(LESION, responses={200: OneLesion})
def update(path: LesionPath, body: Changes) -> Response:
    """Change the fields that are given"""
    with editing(f"changed lesion {path.lesion_id}") as connection:
        lesion = lesions.update_lesion(connection, path.lesion_id, body, body.revision)
    return as_json(OneLesion(lesion))


@blueprint.delete(LESION, responses={204: None})
def delete(path: LesionPath, query: Revision) -> Response:
    """Delete a lesion, but not its frames"""
    with editing(f"deleted lesion {path.lesion_id}") as connection:
        lesions.delete_lesion(connection, path.lesion_id, query.revision)
    return Response(status=204)


@blueprint.put(f"{LESION}{FRAME}", responses={200: OneLesion})
def add_frame(path: LesionFramePath, query: MarkedFrame, body: Marking) -> Response:
    """Add a frame to a lesion, or change its region"""
    frame = path.frame(query.sha256)
    with editing(f"marked lesion {path.lesion_id}") as connection:
        lesion = lesions.add_frame(connection, path.lesion_id, frame, body.region, query.revision)
        return as_json(OneLesion(lesion))


@blueprint.delete(f"{LESION}{FRAME}", responses={200: OneLesion})
def remove_frame(path: LesionFramePath, query: MarkedFrame) -> Response:
    """Take a frame from a lesion"""
    frame = path.frame(query.sha256)
    with editing(f"unmarked lesion {path.lesion_id}") as connection:
        lesion = lesions.remove_frame(connection, path.lesion_id, frame, query.revision)
        return as_json(OneLesion(lesion))


@blueprint.post(f"{LESION}/links", responses={200: OneLesion})
def link(path: LesionPath, query: Revision, body: Link) -> Response:
    """Record that another exam's lesion is the same site"""
    with editing(f"linked lesion {path.lesion_id}", body) as connection:
        lesion = lesions.link(connection, path.lesion_id, body.lesion_id, query.revision)
        return as_json(OneLesion(lesion))


@blueprint.delete(f"{LESION}/links", responses={200: OneLesion})
def unlink(path: LesionPath, query: Revision) -> Response:
    """Take a lesion out of its links"""
    with editing(f"unlinked lesion {path.lesion_id}") as connection:
        return as_json(OneLesion(lesions.unlink(connection, path.lesion_id, query.revision)))


@blueprint.post("/pathology/preview", responses={200: ImportPlan})
@recorded_as(Action.LIST, "pathology preview")
def preview(query: LabOptions, form: LabFile) -> Response:
    """Say what importing a lab's file would do, and change nothing"""
    return as_json(ImportPlan(pathology.preview(archive(), _content(form), query)))


@blueprint.post("/pathology/apply", responses={200: ImportPlan})
@unrecorded
def apply(query: Approval, form: LabFile) -> Response:
    """Record what a preview showed

    Takes the same file and options. Answers 409, and records nothing, if the plan has changed.
    """
    plan = pathology.apply(archive(), _content(form), query.token, query, by=principal())
    return as_json(ImportPlan(plan))


def _content(form: LabFile) -> bytes:
    if request.form:
        raise InvalidInputError("The form holds only the file: options go in the address")
    return form.file.stream.read(pathology.MAX_BYTES + 1)

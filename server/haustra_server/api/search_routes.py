"""Searching, with a stored frame, an exam or a picture."""

from flask import Response, request
from flask_openapi3.models.file import FileStorage
from pydantic import BaseModel, Field, RootModel

from haustra.arrays import U8
from haustra.audit.audit_log import Action
from haustra.catalog.headers import FrameRef
from haustra.errors import InvalidInputError, UndecodableError
from haustra.features.image_files import decode_picture
from haustra.search.engine import search
from haustra.search.pairing import Pairing, pair
from haustra.search.parameters import Parameters, parse_parameters
from haustra.search.results import Results
from haustra.search.whole_study import study_by_uid
from haustra_server.api.common import FRAME, Choice, FramePath, Given, api_blueprint, as_json
from haustra_server.web.auditing import recorded_as, shown
from haustra_server.web.context import archive

blueprint = api_blueprint("search")


class StoredSearch(Parameters, Choice):
    pass


class StudyPath(BaseModel):
    uid: str = Field(description="The Study Instance UID.")


class PictureSearch(Parameters, Given):
    pass


class ExamSearch(Parameters, Given):
    exam_id: int | None = Field(
        None, ge=1, lt=1 << 63, description="Picks among patients' exams that share the UID."
    )


class OtherFrame(Choice):
    other: str = Field(description="The SOP Instance UID of the frame to match with.")
    other_frame: int = Field(1, description="Its frame, counted from 1.")
    other_sha256: str | None = Field(None, description="Picks among instances with that UID.")


class Matches(RootModel[Pairing]):
    pass


class Upload(Given):
    image: FileStorage = Field(description="A JPEG or PNG picture. It is not kept.")


@blueprint.get(f"{FRAME}/similar", responses={200: Results})
@recorded_as(Action.SEARCH, "by frame")
def similar(path: FramePath, query: StoredSearch) -> Response:
    """Find the frames most like a stored one"""
    results = search(archive(), path.frame(query.sha256), query)
    return as_json(Results(results=results), exclude_none=True)


@blueprint.get("/studies/<uid>/similar", responses={200: Results})
@recorded_as(Action.SEARCH, "by exam")
def similar_exams(path: StudyPath, query: ExamSearch) -> Response:
    """Rank prior exams by their likeness to a whole exam"""
    with archive().database.read() as connection:
        study = study_by_uid(connection, path.uid, query.exam_id)
    return as_json(Results(results=search(archive(), study, query)), exclude_none=True)


@blueprint.get(f"{FRAME}/matches", responses={200: Matches})
def matches(path: FramePath, query: OtherFrame) -> Response:
    """The keypoints that two frames share, and whether their geometry agrees"""
    other = FrameRef(query.other, query.other_frame, query.other_sha256)
    shown(other)
    return as_json(Matches(pair(archive(), path.frame(query.sha256), other)))


@blueprint.post("/search", responses={200: Results})
@recorded_as(Action.SEARCH, "by picture")
def by_picture(query: PictureSearch, form: Upload) -> Response:
    """Find the frames most like a picture

    The parameters may also come as fields of the form.
    """
    parameters = parse_parameters(request.values.to_dict()) if request.form else query
    results = search(archive(), uploaded_picture(), parameters)
    return as_json(Results(results=results), exclude_none=True)


def uploaded_picture() -> U8:
    """The request's file `image`, as (H, W, 3) RGB."""
    if "image" not in request.files:
        raise InvalidInputError("image: must be a file")
    try:
        return decode_picture(request.files["image"].read())
    except UndecodableError as error:
        raise InvalidInputError(str(error)) from None

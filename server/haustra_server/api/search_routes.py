"""Searching, with a stored frame or a picture."""

from flask import Response, request
from flask_openapi3.models.file import FileStorage
from pydantic import BaseModel, Field

from haustra.errors import InvalidInputError, UndecodableError
from haustra.pictures import decode_picture
from haustra.search.engine import search
from haustra.search.parameters import Parameters, parse_parameters
from haustra.search.results import Results
from haustra_server.api.common import FRAME, Choice, FramePath, api_blueprint, as_json
from haustra_server.web.context import archive

blueprint = api_blueprint("search")


class StoredSearch(Parameters, Choice):
    pass


class Upload(BaseModel):
    image: FileStorage = Field(description="A JPEG or PNG picture. It is not kept.")


@blueprint.get(f"{FRAME}/similar", responses={200: Results})
def similar(path: FramePath, query: StoredSearch) -> Response:
    """Find the frames most like a stored one"""
    results = search(archive(), path.frame(query.sha256), query)
    return as_json(Results(results=results), exclude_none=True)


@blueprint.post("/search", responses={200: Results})
def by_picture(query: Parameters, form: Upload) -> Response:
    """Find the frames most like a picture

    The parameters may also come as fields of the form.
    """
    parameters = parse_parameters(request.values.to_dict()) if request.form else query
    if "image" not in request.files:
        raise InvalidInputError("image: must be a file")
    try:
        rgb = decode_picture(form.image.read())
    except UndecodableError as error:
        raise InvalidInputError(str(error)) from None
    return as_json(Results(results=search(archive(), rgb, parameters)), exclude_none=True)

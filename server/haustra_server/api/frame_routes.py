"""A frame's pictures and depth lines."""

from flask import Response
from flask_openapi3.types import ResponseDict
from pydantic import BaseModel, Field

from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import InstanceEntry, find_frame
from haustra.features.depth_map import in_frame
from haustra.features.image_files import encode_png
from haustra.features.record import Features
from haustra.search.query import stored_query
from haustra_server.api.common import FRAME, Choice, FramePath, api_blueprint, as_json
from haustra_server.web import frame_images
from haustra_server.web.context import archive

blueprint = api_blueprint("frames")
_PNG: ResponseDict = {200: {"content": {"image/png": {}}}}


class Lines(BaseModel):
    """256 depths on each line, from 1 (near) to 255 (far), across the field of view's box."""

    horizontal: list[int]
    vertical: list[int]
    primary_diagonal: list[int]
    secondary_diagonal: list[int]
    box: list[int] = Field(description="x, y, width and height in the frame's pixels.")


@blueprint.get(f"{FRAME}/image.png", responses=_PNG)
def image(path: FramePath, query: Choice) -> Response:
    """The whole decoded frame, in true colour"""
    rgb = frame_images.pixels(archive(), _instance(path.frame(query.sha256)), path.number)
    return Response(encode_png(rgb), mimetype="image/png")


@blueprint.get(f"{FRAME}/cleaned.png", responses=_PNG)
def cleaned(path: FramePath, query: Choice) -> Response:
    """The frame as another patient's card shows it: black where it is blanked"""
    rgb = frame_images.cleaned(archive(), _instance(path.frame(query.sha256)), path.number)
    return Response(encode_png(rgb), mimetype="image/png")


@blueprint.get(f"{FRAME}/thumbnail.jpg", responses={200: {"content": {"image/jpeg": {}}}})
def thumbnail(path: FramePath, query: Choice) -> Response:
    """The whole frame, small"""
    jpeg = frame_images.thumbnail(archive(), _instance(path.frame(query.sha256)), path.number)
    return Response(jpeg, mimetype="image/jpeg")


@blueprint.get(f"{FRAME}/depth.png", responses=_PNG)
def depth(path: FramePath, query: Choice) -> Response:
    """Relative depth: 1 (near) to 255 (far), and 0 outside the field of view"""
    features = _features(path.frame(query.sha256))
    grey = in_frame(features.depth_map, features.field, features.height, features.width)
    return Response(encode_png(grey), mimetype="image/png")


@blueprint.get(f"{FRAME}/lines", responses={200: Lines})
def lines(path: FramePath, query: Choice) -> Response:
    """The four depth lines"""
    features = _features(path.frame(query.sha256))
    box = [features.field.x, features.field.y, *features.field.mask.shape[::-1]]
    values = zip(Lines.model_fields, [*features.shape.lines.tolist(), box], strict=True)
    return as_json(Lines(**dict(values)))


def _instance(frame: FrameRef) -> InstanceEntry:
    with archive().database.read() as connection:
        return find_frame(connection, frame)


def _features(frame: FrameRef) -> Features:
    with archive().database.read() as connection:
        return stored_query(connection, frame).features

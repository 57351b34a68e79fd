"""A frame's pictures, by an address that names no one."""

from flask import Blueprint, Response, request

from haustra.audit.audit_log import Action
from haustra.catalog.lookup import FrameKey, InstanceEntry, find_frame
from haustra.features.image_files import encode_png
from haustra_server.web import frame_images
from haustra_server.web.auditing import recorded_as
from haustra_server.web.context import archive

blueprint = Blueprint("pictures", __name__, url_prefix="/frames/<frame:frame>")


@blueprint.get("/image.png")
def image(frame: FrameKey) -> Response:
    return _png(encode_png(frame_images.pixels(archive(), _instance(frame), frame.number)))


@blueprint.get("/tissue.png")
@recorded_as(Action.VIEW, "blanked picture")
def tissue(frame: FrameKey) -> Response:
    return _png(encode_png(frame_images.tissue(archive(), _instance(frame), frame.number)))


@blueprint.get("/depth.png")
@recorded_as(Action.VIEW, "depth map")
def depth(frame: FrameKey) -> Response:
    return _png(encode_png(frame_images.depth(archive(), _instance(frame), frame.number)))


@blueprint.get("/tissue-depth.png")
@recorded_as(Action.VIEW, "blanked picture")
def tissue_depth(frame: FrameKey) -> Response:
    return _png(encode_png(frame_images.tissue_depth(archive(), _instance(frame), frame.number)))


@blueprint.get("/thumbnail.jpg")
@recorded_as(Action.VIEW, "thumbnail")
def thumbnail(frame: FrameKey) -> Response:
    return _small(frame_images.thumbnail(archive(), _instance(frame), frame.number))


@blueprint.get("/field.jpg")
@recorded_as(Action.VIEW, "thumbnail")
def field_thumbnail(frame: FrameKey) -> Response:
    return _small(frame_images.field_thumbnail(archive(), _instance(frame), frame.number))


@blueprint.get("/tissue.jpg")
@recorded_as(Action.VIEW, "blanked picture")
def tissue_thumbnail(frame: FrameKey) -> Response:
    return _small(frame_images.tissue_thumbnail(archive(), _instance(frame), frame.number))


def _instance(frame: FrameKey) -> InstanceEntry:
    with archive().database.read() as connection:
        return find_frame(connection, frame)


def _png(data: bytes) -> Response:
    return Response(data, mimetype="image/png")


def _small(jpeg: bytes) -> Response:
    """The browser may keep it, but asks each time, so that logging out ends access."""
    response = Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": "private, no-cache"})
    response.add_etag()
    response.make_conditional(request)
    return response

"""What a script needs to draw a frame. Boxes are [x, y, width, height] in the frame's pixels."""

from dataclasses import dataclass, replace

import sqlalchemy as sa
from flask import url_for

from haustra.catalog.lookup import FrameKey, Indexing, InstanceEntry
from haustra.errors import NotIndexedError, NotKeyFrameError
from haustra.features.light import LightMode
from haustra.features.quality import GOOD
from haustra.search.query import stored_query
from haustra_server.viewer.playback import Playback, playback_of
from haustra_server.web import frame_images
from haustra_server.web.context import archive

_LIGHTS = {LightMode.NARROW_BAND: "Looks like narrow-band light", LightMode.DYE: "Looks dyed"}


@dataclass(frozen=True)
class Sheet:
    image: str
    preview: str
    box: list[int]
    """What the image covers."""
    aspect: float
    """A pixel's width over its height."""
    state: Indexing
    remarks: list[str]
    playback: Playback | None
    field: list[int] | None = None
    """What the depth map and the lines cover. These three wait for the frame to be indexed."""
    depth: str | None = None
    lines: list[list[int]] | None = None


def whole_sheet(connection: sa.Connection, instance: InstanceEntry, number: int) -> Sheet:
    frame = FrameKey(instance.id, number)
    sheet = Sheet(
        image=url_for("pictures.image", frame=frame),
        preview=url_for("pictures.thumbnail", frame=frame),
        box=[0, 0, instance.width or 1, instance.height or 1],
        aspect=frame_images.aspect(archive(), instance),
        state=instance.state,
        remarks=["Another object has this UID"] if instance.conflict else [],
        playback=playback_of(connection, instance),
    )
    try:
        features = stored_query(connection, instance.frame(number)).features
    except NotKeyFrameError:
        return replace(sheet, remarks=[*sheet.remarks, "Between key frames: no depth is kept"])
    except NotIndexedError as error:
        return replace(sheet, remarks=[*sheet.remarks, str(error)])
    poor = "Poor quality: blurred, dark or hazy" if features.quality < GOOD else None
    return replace(
        sheet,
        box=[0, 0, features.width, features.height],
        state=Indexing.INDEXED,
        remarks=[*sheet.remarks, *filter(None, [poor, _LIGHTS.get(features.light)])],
        field=[features.field.x, features.field.y, *features.field.mask.shape[::-1]],
        depth=url_for("pictures.depth", frame=frame),
        lines=features.shape.lines.tolist(),
    )


def blanked_sheet(connection: sa.Connection, instance: InstanceEntry, number: int) -> Sheet:
    """Of another patient's frame: only what the cleaner leaves of its field of view."""
    frame, sheet = FrameKey(instance.id, number), whole_sheet(connection, instance, number)
    if sheet.field is None:
        raise NotIndexedError("Another patient's frame is shown only once it is indexed")
    return replace(
        sheet,
        image=url_for("pictures.tissue", frame=frame),
        preview=url_for("pictures.tissue_thumbnail", frame=frame),
        depth=url_for("pictures.tissue_depth", frame=frame),
        box=sheet.field,
        playback=None,
    )

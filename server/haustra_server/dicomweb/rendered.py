"""WADO-RS: images as ordinary pictures, and reports as PDF (PS3.18 8.3.5)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO

from flask import Blueprint, Response, request
from PIL import Image, ImageOps
from pydicom import uid
from werkzeug.exceptions import NotAcceptable

from haustra.archive import Archive
from haustra.errors import InvalidInputError, NotFoundError
from haustra.features.image_files import check_size
from haustra_dicom.encoding import values
from haustra_dicom.encoding.bulk import open_stored
from haustra_dicom.pixels.aspect import pixel_aspect
from haustra_dicom.pixels.frames import read_frames
from haustra_dicom.query.retrieval import StoredFile
from haustra_server.dicomweb import media
from haustra_server.dicomweb.resources import (
    FRAMES,
    INSTANCE,
    SERIES,
    STUDY,
    Addresses,
    addressed_files,
    before_decoding,
    frame_numbers,
)
from haustra_server.web.context import archive
from haustra_server.web.frame_images import THUMBNAIL_SIDE

blueprint = Blueprint("rendered", __name__)

_PICTURES = "image/jpeg", "image/png", "image/gif"
_PDF, _DOCUMENT = "application/pdf", 0x0042_0011
_NOT_APPLIED = "annotation", "window", "iccprofile"
_DECIMAL = r"(-?[0-9]{1,6}(?:\.[0-9]{1,17})?)?"
_VIEWPORT = re.compile("([1-9][0-9]{0,5}),([1-9][0-9]{0,5})" + f"(?:,{_DECIMAL})?" * 4)


@dataclass(frozen=True)
class _Rendering:
    opened: Archive
    media_type: str
    quality: int
    viewport: tuple[int, int] | None
    region: tuple[float, ...]
    """x, y, width and height. Sizes of 0 reach the edge, and negative ones flip."""

    def of(self, stored: StoredFile, numbers: list[int]) -> Iterator[bytes]:
        before_decoding(self.opened, stored, numbers)
        for rgb in read_frames(stored.path, numbers):
            picture = Image.fromarray(rgb)
            if self.viewport:
                picture = self._fitted(picture, self.viewport, pixel_aspect(stored.path))
            picture.save(file := BytesIO(), self.media_type.removeprefix("image/"), **self._options)
            yield file.getvalue()

    @property
    def _options(self) -> dict[str, int]:
        return {"quality": self.quality, "compress_level": 1}

    def _fitted(self, picture: Image.Image, room: tuple[int, int], stretch: float) -> Image.Image:
        x, y, width, height = map(abs, self.region)
        width, height = width or picture.width - x, height or picture.height - y
        if min(width, height) < 1 or x + width > picture.width or y + height > picture.height:
            raise InvalidInputError("The viewport's region is not inside the image")
        scale = min(room[0] / (width * stretch), room[1] / height)
        size = max(1, round(width * stretch * scale)), max(1, round(height * scale))
        check_size(*size)
        picture = picture.resize(size, box=(x, y, x + width, y + height))
        picture = ImageOps.mirror(picture) if self.region[2] < 0 else picture
        return ImageOps.flip(picture) if self.region[3] < 0 else picture


@blueprint.get(f"{STUDY}/rendered")
@blueprint.get(f"{SERIES}/rendered")
@blueprint.get(f"{INSTANCE}/rendered")
@blueprint.get(f"{FRAMES}/rendered")
def rendered(frames: str = "1", **_: str) -> Response:
    files, addresses = addressed_files(), Addresses.here()
    if [file.sop_class for file in files] == [uid.EncapsulatedPDFStorage]:
        media.choose([_PDF])
        return media.streamed(_document(files[0]), _PDF)
    wanted = [(file, frame_numbers(frames, file)) for file in _images(files)]
    media_type, multipart = media.choose(_PICTURES)
    rendering = _asked(media_type, "")
    parts = (
        media.Part(media_type, [picture], addresses.of(file, f"/frames/{number}/rendered"))
        for file, numbers in wanted
        for number, picture in zip(numbers, rendering.of(file, numbers), strict=True)
    )
    several = len(wanted) > 1 or len(wanted[0][1]) > 1
    response = media.as_parts(media_type, parts, multipart or several)
    if unused := [name for name in _NOT_APPLIED if name in request.args]:
        media.warn(
            response, addresses.base, f"These parameters were not applied: {' '.join(unused)}"
        )
    return response


@blueprint.get(f"{STUDY}/thumbnail")
@blueprint.get(f"{SERIES}/thumbnail")
@blueprint.get(f"{INSTANCE}/thumbnail")
@blueprint.get(f"{FRAMES}/thumbnail")
def thumbnail(frames: str = "1", **_: str) -> Response:
    file, (media_type, _multipart) = _images(addressed_files())[0], media.choose(_PICTURES)
    rendering = _asked(media_type, f"{THUMBNAIL_SIDE},{THUMBNAIL_SIDE}")
    [picture] = rendering.of(file, frame_numbers(frames, file)[:1])
    return Response(picture, content_type=media_type)


def _images(files: list[StoredFile]) -> list[StoredFile]:
    if images := [file for file in files if file.frame_count]:
        return images
    raise NotAcceptable("Only images and PDF documents are rendered")


def _asked(media_type: str, usual_viewport: str) -> _Rendering:
    quality, viewport = (
        request.args.get("quality", "90"),
        request.args.get("viewport", usual_viewport),
    )
    if not re.fullmatch("[1-9][0-9]?|100", quality):
        raise InvalidInputError("quality must be a whole number from 1 to 100")
    if not viewport:
        return _Rendering(archive(), media_type, int(quality), None, ())
    if not (match := _VIEWPORT.fullmatch(viewport)):
        raise InvalidInputError(
            "viewport must be width,height, and may go on with x,y,width,height"
        )
    region = tuple(float(number or 0) for number in match.groups()[2:])
    return _Rendering(archive(), media_type, int(quality), (int(match[1]), int(match[2])), region)


def _document(file: StoredFile) -> Iterator[bytes]:
    """Without the byte that pads it to an even length, where the header tells of one."""
    with open_stored(file.path) as stored:
        short = stored.header.get("EncapsulatedDocument")
        if not short and _DOCUMENT not in stored.bulk:
            raise NotFoundError("The object holds no document")
        left = values.integer(stored.header, "EncapsulatedDocumentLength") or file.size
        for piece in [short] if short else stored.value(_DOCUMENT):
            yield piece[: max(left, 0)]
            left -= len(piece)

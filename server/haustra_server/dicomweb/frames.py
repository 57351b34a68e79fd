"""WADO-RS: frames and other bulk data, as stored or uncompressed (PS3.18 8.7.3.3)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from flask import Blueprint, Response
from pydicom import uid
from werkzeug.exceptions import NotAcceptable

from haustra.errors import NotFoundError
from haustra_dicom.encoding.bulk import PIXEL_DATA, open_stored
from haustra_dicom.objects.outgoing import correct_header
from haustra_dicom.pixels.native_frames import native_frames
from haustra_dicom.query.retrieval import StoredFile
from haustra_server.dicomweb import media
from haustra_server.dicomweb.resources import (
    FRAMES,
    INSTANCE,
    Addresses,
    addressed_files,
    before_decoding,
    frame_numbers,
)
from haustra_server.web.context import archive

blueprint = Blueprint("frames", __name__)

# Table 8.7.3-5. Clients still use the names with x- that it once had.
_MEDIA_TYPES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, ("image/jpeg",)),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, ("image/jls", "image/x-jls")),
    **dict.fromkeys([uid.JPEG2000Lossless, uid.JPEG2000], ("image/jp2",)),
    **dict.fromkeys([uid.JPEG2000MCLossless, uid.JPEG2000MC], ("image/jpx",)),
    **dict.fromkeys([uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K], ("image/jphc",)),
    uid.RLELossless: ("image/dicom-rle", "image/x-dicom-rle"),
    **{
        syntax: ("video/mpeg", "video/mpeg2") if "MPEG2" in syntax.keyword else ("video/mp4",)
        for syntax in uid.MPEGTransferSyntaxes
    },
    **dict.fromkeys([uid.HEVCMP51, uid.HEVCM10P51], ("video/mp4", "video/h265")),
}


@dataclass(frozen=True)
class _Form:
    media_type: str
    syntax: str
    multipart: bool

    def part(self, pieces: Iterable[bytes], location: str) -> media.Part:
        return media.Part(f"{self.media_type}; transfer-syntax={self.syntax}", pieces, location)


@blueprint.get(FRAMES)
def frames(frames: str, **_: str) -> Response:
    [file] = addressed_files()
    if file.transfer_syntax in uid.MPEGTransferSyntaxes:
        raise NotAcceptable("A video's frames come rendered, and its stream as bulk data")
    return _frames(file, frame_numbers(frames, file))


@blueprint.get(f"{INSTANCE}/bulk/<tag>")
def bulk(tag: str, **_: str) -> Response:
    [file] = addressed_files()
    number = int(tag, 16) if re.fullmatch("[0-9A-Fa-f]{8}", tag) else 0
    with open_stored(file.path) as stored:
        correct_header(archive(), file.sha256, stored)
        if number not in stored.bulk:
            raise NotFoundError("The instance has no such bulk data")
    compressed = number == PIXEL_DATA and stored.bulk[number].encapsulated
    if compressed and file.transfer_syntax not in uid.MPEGTransferSyntaxes:
        return _frames(file, range(1, max(file.frame_count, 1) + 1), whole=True)

    def pieces() -> Iterator[bytes]:
        with open_stored(file.path) as stored:
            yield from stored.value(number)

    form = _form(file.transfer_syntax if compressed else uid.ExplicitVRLittleEndian, several=False)
    part = form.part(pieces(), Addresses.here().of(file, f"/bulk/{number:08X}"))
    return media.as_parts(form.media_type, [part], form.multipart)


def _frames(file: StoredFile, numbers: Sequence[int], *, whole: bool = False) -> Response:
    """`whole` asks for the pixel data, which is one value if it is uncompressed."""
    addresses = Addresses.here()
    native = file.transfer_syntax in uid.UncompressedTransferSyntaxes
    own = uid.ExplicitVRLittleEndian if native else file.transfer_syntax
    form = _form(own, several=len(numbers) > 1)
    if not (as_stored := form.syntax == own):
        before_decoding(archive(), file, numbers)

    def parts() -> Iterator[media.Part]:
        with open_stored(file.path) as stored:
            found = stored.frames(numbers) if as_stored else native_frames(stored, numbers)
            if whole and not as_stored:
                yield form.part(found, addresses.of(file, f"/bulk/{PIXEL_DATA:08X}"))
                return
            for number, data in zip(numbers, found, strict=True):
                yield form.part([data], addresses.of(file, f"/frames/{number}"))

    return media.as_parts(form.media_type, parts(), form.multipart)


def _form(own: str, *, several: bool) -> _Form:
    """The first that the client takes: the stored form, or else the uncompressed one."""
    names = _MEDIA_TYPES.get(own, (media.OCTETS,))
    for wish in media.wishes():
        multipart = wish.multipart or wish.type == "*/*"
        if several and not multipart:
            continue
        if wish.syntax in ("", "*", own):
            # Without a transfer syntax, octets are uncompressed.
            for name in (*names, media.OCTETS) if wish.syntax else names:
                if wish.takes(name):
                    return _Form(name, own, multipart)
        plain = wish.syntax in ("", uid.ExplicitVRLittleEndian)
        if plain and wish.takes(media.OCTETS) and own not in uid.MPEGTransferSyntaxes:
            return _Form(media.OCTETS, uid.ExplicitVRLittleEndian, multipart)
    raise NotAcceptable(
        f'This comes as {media.MULTIPART}; type="{names[0]}"; transfer-syntax={own}'
    )

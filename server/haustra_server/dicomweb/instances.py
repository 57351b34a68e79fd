"""WADO-RS: whole instances, as stored or in Explicit VR Little Endian (PS3.18 8.7.3.4)."""

from collections.abc import Iterator

from flask import Blueprint, Response
from pydicom import uid
from werkzeug.exceptions import NotAcceptable

from haustra.archive import Archive
from haustra_dicom.encoding.part10 import file_start
from haustra_dicom.objects.outgoing import outgoing_bytes, outgoing_file
from haustra_dicom.pixels.transcoding import LONGEST_VALUE, LOSSLESS, uncompressed
from haustra_dicom.query.retrieval import StoredFile
from haustra_server.dicomweb import media
from haustra_server.dicomweb.resources import (
    INSTANCE,
    SERIES,
    STUDY,
    Addresses,
    addressed_files,
    before_decoding,
)
from haustra_server.web.context import archive

blueprint = Blueprint("instances", __name__)

_PLAIN = uid.ExplicitVRLittleEndian
# DICOMweb does not allow these two (8.7.3).
_NEVER = uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian


@blueprint.get(STUDY)
@blueprint.get(SERIES)
@blueprint.get(INSTANCE)
def instances(**uids: str) -> Response:
    files, opened, addresses = addressed_files(), archive(), Addresses.here()
    alone = "SOPInstanceUID" in uids
    wishes = [
        wish
        for wish in media.wishes()
        if wish.takes(media.DICOM) and (alone or wish.multipart or wish.type == "*/*")
    ]
    syntaxes = [_syntax(file, wishes) for file in files]
    parts = (
        media.Part(
            f"{media.DICOM}; transfer-syntax={syntax}",
            outgoing_bytes(opened, file.sha256, corrected=file.corrected)
            if syntax == file.transfer_syntax
            else _uncompressed(opened, file),
            addresses.of(file),
        )
        for file, syntax in zip(files, syntaxes, strict=True)
    )
    return media.as_parts(media.DICOM, parts, wishes[0].multipart or wishes[0].type == "*/*")


def _syntax(file: StoredFile, wishes: list[media.Wish]) -> str:
    """Nothing is ever compressed here. What came lossy stays as it is, unless that is refused."""
    own = file.transfer_syntax
    for wish in wishes:
        if wish.syntax == own or (wish.syntax == "*" and own not in _NEVER):
            return own
        if not wish.syntax and (own not in LOSSLESS or file.pixel_bytes > LONGEST_VALUE):
            return own
        if wish.syntax in ("", "*", _PLAIN) and own not in uid.MPEGTransferSyntaxes:
            return _PLAIN
    raise NotAcceptable(
        f'An instance is stored in {own}. Accept {media.MULTIPART}; type="{media.DICOM}"; '
        "transfer-syntax=*"
    )


def _uncompressed(opened: Archive, file: StoredFile) -> Iterator[bytes]:
    if file.transfer_syntax not in uid.UncompressedTransferSyntaxes:
        before_decoding(opened, file, range(1, file.frame_count + 1))
    with outgoing_file(opened, file.sha256) as path:
        pieces = uncompressed(path)
        yield file_start(file.sop_class, file.sop_instance_uid, _PLAIN) + next(pieces)
        yield from pieces

"""WADO-RS: all attributes of instances, in DICOM JSON (PS3.18 F.2)."""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from flask import Blueprint, Response
from pydicom import DataElement, Dataset

from haustra_dicom.encoding.bulk import Stored, open_stored, reversed_words, word_bytes
from haustra_dicom.objects.outgoing import correct_header
from haustra_dicom.pixels.native_frames import native_colour
from haustra_dicom.query.charsets import UTF_8
from haustra_server.dicomweb import media
from haustra_server.dicomweb.native_model import Attributes
from haustra_server.dicomweb.resources import INSTANCE, SERIES, STUDY, Addresses, addressed_files
from haustra_server.web.context import archive

blueprint = Blueprint("metadata", __name__)

_CHARSET, _AVAILABLE_SYNTAX, _PHOTOMETRIC = "00080005", "00083002", "00280004"


@blueprint.get(f"{STUDY}/metadata")
@blueprint.get(f"{SERIES}/metadata")
@blueprint.get(f"{INSTANCE}/metadata")
def metadata(**_: str) -> Response:
    media_type, files = media.metadata_type(), addressed_files()
    opened, addresses = archive(), Addresses.here()

    def objects() -> Iterator[Attributes]:
        for file in files:
            with open_stored(file.path) as stored:
                correct_header(opened, file.sha256, stored)
                found = _described(stored)
            for tag, bulk in stored.bulk.items():
                address = addresses.of(file, f"/bulk/{tag:08X}")
                found[f"{tag:08X}"] = {"vr": bulk.vr, "BulkDataURI": address}
            yield dict(sorted(found.items()))

    return media.as_metadata(objects(), media_type)


def _described(stored: Stored) -> Attributes:
    found = _attributes(stored.header, stored.big_endian)
    if colour := native_colour(stored):
        found[_PHOTOMETRIC] = {"vr": "CS", "Value": [colour]}
    return found | {_AVAILABLE_SYNTAX: {"vr": "UI", "Value": [stored.syntax]}}


def _attributes(dataset: Dataset, big_endian: bool) -> Attributes:
    found: Attributes = {}
    for tag in sorted(dataset.keys()):
        if tag.element:  # Group lengths have no meaning here.
            try:
                element = dataset[tag]
            except Exception:  # pydicom has no one error for a value that it cannot read.
                continue
            found[f"{tag:08X}"] = _attribute(element, big_endian)
    if _CHARSET in found:
        found[_CHARSET] = {"vr": "CS", "Value": [UTF_8]}
    return found


def _attribute(element: DataElement, big_endian: bool) -> dict[str, Any]:
    """A number that is none comes without a value, so that the rest can still be read."""
    empty = {"vr": element.VR[-2:]}
    if element.is_empty:
        return empty
    if element.VR == "SQ":
        return empty | {"Value": [_attributes(item, big_endian) for item in element.value]}
    if isinstance(data := element.value, bytes):
        data = reversed_words(data, word_bytes(empty["vr"]) if big_endian else 1)
        return empty | {"InlineBinary": b64encode(data).decode()}
    try:
        values = element.to_json_dict(None, 0)["Value"]
        json.dumps(values, allow_nan=False)
    except (ValueError, TypeError, IndexError, OverflowError):
        return empty
    return empty | {"Value": [None if value == "" else value for value in values]}

"""QIDO-RS (PS3.18 10.6), on the matching of C-FIND."""

import re
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, Response, request
from pydicom.datadict import keyword_for_tag, tag_for_keyword

from haustra.audit.audit_log import Action
from haustra.errors import InvalidInputError
from haustra_dicom.query.execution import Query
from haustra_dicom.query.keys import KEYS, UNIQUE_KEYS, Level
from haustra_dicom.query.matching import Column, Options
from haustra_dicom.query.responses import json_attributes
from haustra_server.dicomweb import media
from haustra_server.dicomweb.resources import COLLECTIONS, SERIES, STUDY, Addresses
from haustra_server.web import auditing
from haustra_server.web.context import archive

blueprint = Blueprint("search", __name__)

MOST_RESULTS = 50_000

_SWITCHES = ("fuzzymatching", "emptyvaluematching", "multiplevaluematching")
_NOT_KEYS = {"includefield", "limit", "offset", "accept", "charset", *_SWITCHES}
_MOST_NAMED = 20
# Tables 10.6.3-3 to 10.6.3-5, and the issuer, without which an ID names nobody.
_USUAL = {
    Level.STUDY: """StudyDate StudyTime AccessionNumber ModalitiesInStudy ReferringPhysicianName
        PatientName PatientID IssuerOfPatientID PatientBirthDate PatientSex StudyID
        NumberOfStudyRelatedSeries NumberOfStudyRelatedInstances""",
    Level.SERIES: """Modality SeriesDescription SeriesNumber NumberOfSeriesRelatedInstances
        PerformedProcedureStepStartDate PerformedProcedureStepStartTime
        RequestAttributesSequence""",
    Level.IMAGE: """SOPClassUID AvailableTransferSyntaxUID InstanceNumber Rows Columns
        BitsAllocated NumberOfFrames""",
}


@blueprint.get("/studies")
def studies() -> Response:
    return _search(Level.STUDY, {})


@blueprint.get("/series")
@blueprint.get(f"{STUDY}/series")
def series(**uids: str) -> Response:
    return _search(Level.SERIES, uids)


@blueprint.get("/instances")
@blueprint.get(f"{STUDY}/instances")
@blueprint.get(f"{SERIES}/instances")
def instances(**uids: str) -> Response:
    return _search(Level.IMAGE, uids)


def _search(level: Level, uids: dict[str, str]) -> Response:
    media_type, database, base = media.metadata_type(), archive().database, Addresses.here().base
    fuzzy, _, all_values = map(_switch, _SWITCHES)
    offset, limit = _number("offset", 0), min(_number("limit", MOST_RESULTS), MOST_RESULTS)
    always: dict[str, str | Column] = {"InstanceAvailability": "ONLINE"}
    always["RetrieveURL"] = _address(base, level)
    query = Query(_keys(level, uids), level, Options(True, all_values), always)
    query.conditions += [KEYS[keyword].value == uid for keyword, uid in uids.items()]
    matches = query.find(database, offset, limit)
    auditing.record(Action.QUERY, matches.exams, "QIDO-RS")

    rows = query.returned.rows(database, matches.ids)
    answers = (json_attributes(query.returned.fields, row) for row in rows)
    response = media.as_metadata(answers, media_type) if matches.ids else Response(status=204)
    warnings = []
    if len(matches.ids) == limit and (more := query.count(database) - offset - limit) > 0:
        warnings.append(f"There are {more} additional results that can be requested")
    if fuzzy:
        warnings.append(
            "The fuzzymatching parameter is not supported. "
            "Only literal matching has been performed."
        )
    if query.unmatched:
        warnings.append(f"These keys were not matched: {' '.join(query.unmatched[:_MOST_NAMED])}")
    for warning in warnings:
        media.warn(response, base, warning)
    return response


def _keys(level: Level, uids: dict[str, str]) -> dict[str, Any]:
    """What is returned without asking, then `includefield`, then the keys to match."""
    included = [name.strip() for name in ",".join(request.args.getlist("includefield")).split(",")]
    keys: dict[str, Any] = dict.fromkeys(_returned(level, len(uids), "all" in included), "")
    for name in included:
        if name not in ("", "all"):
            _put(keys, name, [])
    for name, values in request.args.lists():
        if name not in _NOT_KEYS:
            _put(keys, name, values)
    return keys


@cache
def _returned(level: Level, levels_named: int, everything: bool) -> tuple[str, ...]:
    levels = [*Level][levels_named + 1 : level + 1]
    usual = " ".join(_USUAL[each] for each in levels).split()
    held = (name for name, key in KEYS.items() if max(key.level, Level.STUDY) in levels)
    return (*UNIQUE_KEYS[1 : level + 1], *usual, *(held if everything else ()))


def _put(keys: dict[str, Any], path: str, values: list[str]) -> None:
    """Add an attribute such as `PatientID` or `00400275.00401001`."""
    *sequences, keyword = map(_keyword, path.split(".", 8))
    for sequence in sequences:
        if keys.get(sequence) and isinstance(keys[sequence], str):
            raise InvalidInputError(f"{sequence} is given twice")
        if not keys.get(sequence):
            keys[sequence] = {}
        keys = keys[sequence]
    value = "\\".join(filter(None, map(str.strip, values)))
    if keyword.endswith("UID") or keyword in ("ModalitiesInStudy", "SOPClassesInStudy"):
        value = value.replace(",", "\\")
    if value and keys.get(keyword):
        raise InvalidInputError(f"{keyword} is given twice")
    keys[keyword] = value or keys.get(keyword, "")


def _keyword(name: str) -> str:
    if re.fullmatch("[0-9A-Fa-f]{8}", name):
        return keyword_for_tag(int(name, 16)) or name.upper()
    if not (name and tag_for_keyword(name)):
        # A misspelt key that was passed over would return everyone.
        raise InvalidInputError(f"{name[:64]!r} is neither a DICOM attribute nor a parameter")
    return name


@lru_cache(16)
def _address(base: str, level: Level) -> Column:
    address: Column = sa.literal(base)
    for each in [*Level][1 : level + 1]:
        address = address + f"/{COLLECTIONS[each - 1]}/" + KEYS[UNIQUE_KEYS[each]].value
    return address


def _number(name: str, default: int) -> int:
    if not re.fullmatch("[0-9]{1,15}", text := request.args.get(name, str(default))):
        raise InvalidInputError(f"{name} must be a whole number, and not negative")
    return int(text)


def _switch(name: str) -> bool:
    if (text := request.args.get(name, "false").lower()) not in ("true", "false"):
        raise InvalidInputError(f"{name} must be true or false")
    return text == "true"

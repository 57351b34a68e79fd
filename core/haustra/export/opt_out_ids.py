"""Telling one patient ID from two, or from an ID with a name beside it.

Either would be recorded as an ID that fits nobody, and its patients would be exported. Some IDs do
have spaces or slashes, so the archive's own IDs settle what the text alone cannot.
"""

import re
from collections.abc import Collection
from itertools import groupby

import sqlalchemy as sa

from haustra.catalog import patient_ids
from haustra.catalog.patient_identity import fold_id
from haustra.db.schema import patients
from haustra.spreadsheets.dates import is_date

_PART = re.compile(r"[^\W_]+")
_JOINED = re.compile(r"[\w.\-\u2010-\u2015]+")
_SPACED = re.compile(r"[\w.\-\u2010-\u2015 /]+")
_NHS_NUMBER = re.compile(r"\d{3}[ -]\d{3}[ -]\d{4}")
_THREE_DIGITS = re.compile(r"\d{3}")
_YEAR_OR_DAY = re.compile(r"20\d\d((0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01]))?")
_SHORTEST_PART = 3
"""A shorter part, such as a check digit, is some patient's ID only by chance."""

NOT_ONE_ID = (
    "is not clearly one patient ID. Give each ID by itself. If this is one ID, write it with its "
    "letters and digits alone"
)


def doubtful(connection: sa.Connection, identifiers: Collection[str]) -> set[str]:
    """Those that may be something else than one ID."""
    parts = {text: found for text in identifiers if len(found := _PART.findall(text)) > 1}
    if not parts:
        return set()
    usual = {_shape(one) for one in connection.scalars(sa.select(patients.c.identifier))}
    pieces = [piece for found in parts.values() for piece in found if len(piece) >= _SHORTEST_PART]
    on_file = set(patient_ids.fitting_each(connection, [*parts, *pieces]))
    return {text for text, found in parts.items() if not _is_one_id(text, found, on_file, usual)}


def id_in_title(connection: sa.Connection, text: str) -> str | None:
    """A word that may be a patient ID. A year or a day is none, unless a patient has that ID."""
    numbers = [word for word in _PART.findall(text) if _THREE_DIGITS.search(word)]
    on_file = patient_ids.fitting_each(connection, numbers)
    for number in numbers:
        if fold_id(number) in on_file or not _YEAR_OR_DAY.fullmatch(number):
            return str(number)
    return None


def written_alike(text: str, identifier: str) -> bool:
    """Whether its letters, digits and marks come in the order of an ID's, however many of each."""
    runs = [[kind for kind, _ in groupby(_shape(one))] for one in (text, identifier)]
    return len(text) >= _SHORTEST_PART and runs[0] == runs[1]


def _is_one_id(text: str, parts: list[str], on_file: set[str], usual_shapes: set[str]) -> bool:
    is_an_id = [len(part) >= _SHORTEST_PART and fold_id(part) in on_file for part in parts]
    whole_is_an_id = fold_id(text) in on_file
    if _shape(text) in usual_shapes or _NHS_NUMBER.fullmatch(text):
        return whole_is_an_id or not all(is_an_id)
    if is_date(text):
        return False
    if whole_is_an_id:
        return bool(_SPACED.fullmatch(text)) and not all(is_an_id)
    return bool(_JOINED.fullmatch(text)) and not any(is_an_id)


def _shape(identifier: str) -> str:
    """`QZ 12/7` has the shape `AA 99/9`."""
    return re.sub(r"\d", "9", re.sub(r"[^\W\d_]", "A", identifier))

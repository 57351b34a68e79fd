"""Reading a list of opt-outs from a CSV or XLSX file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from haustra.errors import InvalidInputError
from haustra.export.opt_outs import PatientId
from haustra.pathology.headings import Headings
from haustra.pathology.reading import cell_at, cell_value
from haustra.pathology.records import Column, Refusal
from haustra.pathology.sheets import HEADER_WITHIN, Cell, Line, Sheet, read_sheets


@dataclass
class Listed:
    patients: list[PatientId] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Rows that name no patient, each with its line and the cause."""


def read_opt_outs(data: bytes, issuer: str = "", heading: str = "", encoding: str = "") -> Listed:
    """Every row is an opt-out. `heading` names the column of IDs, if it is not a usual one."""
    headings = Headings({Column.PATIENT_ID: heading} if heading else {})
    sheets = [sheet for sheet in read_sheets(data, encoding, headings.count) if sheet.lines]
    listed, understood = Listed(), False
    for sheet in sheets:
        if not (found := _header(sheet, headings) or _bare_list(sheet, heading)):
            listed.problems.append(f"Sheet “{sheet.name}” has no column of patient IDs")
            continue
        understood = True
        for number, outcome in _rows(sheet, *found, issuer):
            if isinstance(outcome, PatientId):
                listed.patients.append(outcome)
            else:
                listed.problems.append(f"{sheet.name} line {number}: {outcome}".strip())
    if not understood:
        raise InvalidInputError(
            f"None of the first {HEADER_WITHIN} rows has a heading such as Patient ID or MRN. "
            "Name the heading of the IDs, or give a list of IDs alone"
        )
    return listed


def _header(sheet: Sheet, headings: Headings) -> tuple[int, int, int | None] | None:
    """The first line of data, and the places of the ID and the issuer."""
    for start, (_, cells) in enumerate(sheet.lines[:HEADER_WITHIN], 1):
        places = headings.places(Column.PATIENT_ID, cells) or _plain_id(cells)
        if len(places) > 1:
            raise InvalidInputError(
                f"Columns {places[0] + 1} and {places[1] + 1} could both be the patient ID: "
                "name the heading of the right one"
            )
        if places:
            return start, places[0], next(iter(headings.places(Column.ISSUER, cells)), None)
    return None


def _plain_id(cells: Sequence[Cell]) -> list[int]:
    """Beside other columns, "ID" may number the rows, and "Patient" may hold names."""
    filled = [(place, str(cell).casefold()) for place, cell in enumerate(cells) if cell]
    return [place for place, text in filled if text == "id" and len(filled) == 1]


def _bare_list(sheet: Sheet, heading: str) -> tuple[int, int, None] | None:
    """One column of IDs, with no header."""
    alone = all(not any(cells[1:]) for _, cells in sheet.lines)
    first = str(sheet.lines[0][1][0])
    return (0, 0, None) if alone and not heading and re.fullmatch(r"\S*\d\S*", first) else None


def _rows(
    sheet: Sheet, start: int, id_place: int, issuer_place: int | None, issuer: str
) -> Iterator[tuple[int, PatientId | str]]:
    header = sheet.lines[start - 1][1] if start else None
    for line in sheet.lines[start:]:
        if line[1] != header:
            named = "" if issuer_place is None else str(cell_at(line, issuer_place))
            yield line[0], _patient(line, id_place, named or issuer)


def _patient(line: Line, place: int, issuer: str) -> PatientId | str:
    cell = cell_at(line, place)
    if not isinstance(cell, str):
        return "A spreadsheet has turned the ID into a date: save the column as text"
    value = cell_value(Column.PATIENT_ID, cell)
    if isinstance(value, Refusal):
        return value.reason
    try:
        return PatientId(value, issuer)
    except InvalidInputError as error:
        return str(error)

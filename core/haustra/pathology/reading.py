"""From a lab's file to its rows, with no regard yet to the archive."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import multimode

from haustra.errors import InvalidInputError, TooLargeError
from haustra.lesions.records import MAX_TEXT
from haustra.pathology.dates import read_dates
from haustra.pathology.headings import Headings
from haustra.pathology.records import Column, Options, Outcome, Refusal
from haustra.pathology.sheets import HEADER_WITHIN, MAX_ROWS, Cell, Line, Sheet, read_sheets

_IDENTIFIERS = Column.ACCESSION, Column.PATIENT_ID
_DATES = Column.DATE, Column.BIRTH_DATE


@dataclass(frozen=True)
class LabRow:
    sheet: str
    line: int
    cells: dict[Column, str]
    """As the file has them."""
    values: dict[Column, str]
    """For every column, as the archive would have it. Empty where the file gives none."""
    refusal: Refusal | None


@dataclass(frozen=True)
class LabFile:
    rows: list[LabRow]
    notes: list[str]


def read_file(data: bytes, options: Options) -> LabFile:
    headings = Headings(options.headings)
    rows: list[LabRow] = []
    notes, any_header = [], False
    for sheet in read_sheets(data, options.encoding, headings.count):
        name = f"Sheet “{sheet.name}”" if sheet.name else f"The file ({sheet.form})"
        if found := _header(sheet, headings):
            any_header, (start, places) = True, found
            number, header = sheet.lines[start]
            used = ", ".join(f"{column} is “{header[i]}”" for column, i in places.items())
            notes.append(f"{name} has its header on line {number}: {used}.")
            rows += _rows(sheet, start, places, options)
        elif sheet.lines:
            notes.append(f"{name} has no header, and was passed over.")
    if not any_header:
        raise InvalidInputError(
            f"None of the first {HEADER_WITHIN} rows is a header. It needs Histology, and either "
            "Accession, or Patient ID and Date. Name other headings with the column option, "
            "as in histology=Befund"
        )
    if len(rows) > MAX_ROWS:
        raise TooLargeError(f"A pathology file may have up to {MAX_ROWS:,} rows")
    return LabFile(rows, notes)


def _header(sheet: Sheet, headings: Headings) -> tuple[int, dict[Column, int]] | None:
    for start, (_, cells) in enumerate(sheet.lines[:HEADER_WITHIN]):
        if places := headings.columns(cells):
            return start, places
    return None


def _rows(
    sheet: Sheet, start: int, places: dict[Column, int], options: Options
) -> Iterator[LabRow]:
    header = sheet.lines[start][1]
    # A report of several pages repeats its header.
    lines = [line for line in sheet.lines[start + 1 :] if line[1] != header]
    read = {
        column: read_dates([cell_at(line, places[column]) for line in lines], options.date_order)
        for column in _DATES
        if column in places
    }
    usual = max(len(header), min(multimode(len(cells) for _, cells in lines), default=0))
    for index, line in enumerate(lines):
        number, whole = line
        cells = {column: str(cell_at(line, place)) for column, place in places.items()}
        values: dict[Column, str | Refusal] = {c: cell_value(c, cells.get(c, "")) for c in Column}
        values |= {column: dates[index] for column, dates in read.items()}
        values[Column.ISSUER] = values[Column.ISSUER] or options.issuer
        refusal = next((one for one in values.values() if isinstance(one, Refusal)), None)
        if not sheet.name and (len(whole) > usual or any(whole[len(header) :])):
            reason = "The row has more cells than the header: quote text that holds a separator"
            refusal = Refusal(Outcome.UNREADABLE, reason)
        texts = {column: one if isinstance(one, str) else "" for column, one in values.items()}
        yield LabRow(sheet.name, number, cells, texts, refusal)


def cell_at(line: Line, place: int) -> Cell:
    return line[1][place] if place < len(line[1]) else ""


def cell_value(column: Column, text: str) -> str | Refusal:
    if len(text) > MAX_TEXT:
        return Refusal(Outcome.UNREADABLE, f"The {column} has over {MAX_TEXT:,} characters")
    if column not in _IDENTIFIERS:
        return text
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", text, re.IGNORECASE):
        reason = f"“{text}” is an ID that a spreadsheet has rounded: save the column as text"
        return Refusal(Outcome.UNREADABLE, reason)
    # How exports guard an ID's zeros from Excel, and how they write a whole number as a float.
    return re.sub(r"""^(?:="(.*)"|'(.*)|(\d+)[.,]0)$""", r"\1\2\3", text)

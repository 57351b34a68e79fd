"""From a lab's file to its rows, with no regard yet to the archive."""

from collections.abc import Iterator
from dataclasses import dataclass

from haustra.errors import InvalidInputError, TooLargeError
from haustra.lesions.types import MAX_TEXT
from haustra.pathology.headings import LabHeadings
from haustra.pathology.types import Column, Options, Outcome, Refusal
from haustra.spreadsheets.cells import Cell, Unreadable, read_identifier
from haustra.spreadsheets.dates import read_dates
from haustra.spreadsheets.sheets import HEADER_WITHIN, MAX_ROWS, read_sheets
from haustra.spreadsheets.tables import Table, find_table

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
    headings = LabHeadings(options.headings)
    rows: list[LabRow] = []
    notes, any_header = [], False
    for sheet in read_sheets(data, headings, options.encoding):
        name = f"Sheet “{sheet.name}”" if sheet.name else f"The file ({sheet.form})"
        if table := find_table(sheet, headings.columns):
            any_header, (number, header) = True, table.header
            used = ", ".join(f"{column} is “{header[i]}”" for column, i in table.places.items())
            notes.append(f"{name} has its header on line {number}: {used}.")
            rows += _rows(sheet.name, table, options)
        elif sheet.hidden:
            notes.append(f"{name} is hidden, and was passed over.")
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


def _rows(sheet: str, table: Table[Column], options: Options) -> Iterator[LabRow]:
    dates = {
        column: read_dates([row.cells[column] for row in table.rows], options.date_order)
        for column in _DATES
        if column in table.places
    }
    for index, row in enumerate(table.rows):
        values = {column: _value(column, row.cells.get(column, "")) for column in Column}
        values |= {column: days[index] for column, days in dates.items()}
        values[Column.ISSUER] = values[Column.ISSUER] or options.issuer
        reasons = [one.reason for one in values.values() if isinstance(one, Unreadable)]
        if row.split:
            reasons = ["The row has more cells than the header: quote text that holds a separator"]
        refusal = Refusal(Outcome.UNREADABLE, reasons[0]) if reasons else None
        cells = {column: str(cell) for column, cell in row.cells.items()}
        texts = {column: one if isinstance(one, str) else "" for column, one in values.items()}
        yield LabRow(sheet, row.line, cells, texts, refusal)


def _value(column: Column, cell: Cell) -> str | Unreadable:
    if len(str(cell)) > MAX_TEXT:
        return Unreadable(f"The {column} has over {MAX_TEXT:,} characters")
    return read_identifier(cell) if column in _IDENTIFIERS else str(cell)

"""Finding a sheet's header, and the rows below it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import multimode
from typing import Generic

from haustra.spreadsheets.cells import Cell
from haustra.spreadsheets.headings import Name
from haustra.spreadsheets.sheets import HEADER_WITHIN, Line, Sheet


@dataclass(frozen=True)
class Row(Generic[Name]):
    line: int
    cells: dict[Name, Cell]
    unheaded: bool
    """It has text to the right of the last heading."""
    split: bool
    """It has more cells than a CSV file's header, so a separator in its text may have cut one."""


@dataclass(frozen=True)
class Table(Generic[Name]):
    above: list[Line]
    """The lines before the header, such as a title."""
    header: Line
    places: dict[Name, int]
    rows: list[Row[Name]]


def find_table(
    sheet: Sheet, columns_of: Callable[[Sequence[Cell]], dict[Name, int] | None]
) -> Table[Name] | None:
    """The header is the first line for which `columns_of` gives the columns' places."""
    for start, header in enumerate(sheet.lines[:HEADER_WITHIN]):
        if places := columns_of(header.cells):
            rows = _rows(sheet, start, places)
            return Table(sheet.lines[:start], header, places, rows)
    return None


def _rows(sheet: Sheet, start: int, places: dict[Name, int]) -> list[Row[Name]]:
    header = sheet.lines[start].cells
    # A report of several pages repeats its header.
    lines = [line for line in sheet.lines[start + 1 :] if line.cells != header]
    headed = max(place for place, heading in enumerate(header, 1) if heading)
    # Some programs end each row with a separator, but not the header.
    usual = max(len(header), min(multimode(len(line.cells) for line in lines), default=0))
    rows = []
    for line in lines:
        cells = {column: line.cell(place) for column, place in places.items()}
        too_long = len(line.cells) > usual or any(line.cells[len(header) :])
        unheaded = any(line.cells[headed:])
        rows.append(Row(line.number, cells, unheaded, split=too_long and not sheet.name))
    return rows

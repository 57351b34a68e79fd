"""From the bytes of a CSV or XLSX file to rows of cells."""

import csv
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from io import BytesIO, StringIO
from itertools import islice
from typing import Any, NamedTuple
from zipfile import ZipFile

import charset_normalizer
from openpyxl import load_workbook

from haustra.errors import InvalidInputError, TooLargeError
from haustra.spreadsheets.cells import Cell, tidy
from haustra.spreadsheets.headings import Headings

MAX_BYTES = 8 << 20
MAX_INFLATED_BYTES = 32 << 20
MAX_ROWS = 10_000
MAX_CELLS = 2_000_000
HEADER_WITHIN = 50

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
# A few accents are too little to tell further code pages from these, so those must be named.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "cp1251"]
_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

# openpyxl's warnings quote cells, and would reach the log.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


class Line(NamedTuple):
    number: int
    """As an editor or a spreadsheet shows it."""
    cells: Sequence[Cell]

    def cell(self, place: int) -> Cell:
        return self.cells[place] if place < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    name: str
    """Empty for a CSV file."""
    lines: list[Line]
    """Those that are not empty. A hidden sheet is not read, and has none."""
    form: str = ""
    """How a CSV file was written."""
    hidden: bool = False


class _Allowance:
    """What is left of the limits while a file is read."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._rows, self._cells = max_rows + HEADER_WITHIN, MAX_CELLS

    def spend(self, *, rows: int = 0, cells: int = 0) -> None:
        self._rows, self._cells = self._rows - rows, self._cells - cells
        if self._rows < 0 or self._cells < 0:
            raise TooLargeError(
                f"The file may have up to {self._max_rows:,} rows and {MAX_CELLS:,} cells"
            )


def read_sheets(
    data: bytes, headings: Headings[Any], encoding: str = "", max_rows: int = MAX_ROWS
) -> list[Sheet]:
    """A workbook's sheets, or a CSV file as one. Its separator is the one that gives `headings`."""
    if len(data) > MAX_BYTES:
        raise TooLargeError(f"The file may have up to {MAX_BYTES >> 20} MiB")
    if data.startswith(_OLE):
        raise InvalidInputError(
            "The file is an XLS workbook or has a password: save it as a plain XLSX or CSV file"
        )
    if data.startswith(_ZIP):
        return _workbook(data, _Allowance(max_rows))
    return [_csv(data, headings, encoding, _Allowance(max_rows))]


def _csv(data: bytes, headings: Headings[Any], encoding: str, allowance: _Allowance) -> Sheet:
    tried = [encoding] if encoding else _ENCODINGS
    decoded = charset_normalizer.from_bytes(data, cp_isolation=tried, threshold=1).best()
    if decoded is None:
        raise InvalidInputError("The file is not text in the expected encoding: name its encoding")
    text = str(decoded)
    top = list(islice(filter(str.strip, StringIO(text, newline=None)), HEADER_WITHIN))

    def headings_with(separator: str) -> int:
        return max((headings.count(line[:10_000].split(separator)) for line in top), default=0)

    # Title rows and commas in a diagnosis mislead a sniffer; they do not look like a header.
    separator = max(_SEPARATORS, key=headings_with)
    lines = list(_filled(_records(text, separator), tidy, allowance))
    return Sheet("", lines, f"{decoded.encoding.replace('_', '-')}, with {_SEPARATORS[separator]}")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    # Without `strict`, an unclosed quote would make other patients' rows part of a diagnosis.
    source = StringIO(text, newline=None)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(
            f"Line {number} is not valid CSV ({error}): check its quotation marks"
        ) from None


def _workbook(data: bytes, allowance: _Allowance) -> list[Sheet]:
    try:
        # zipfile never inflates a member past the size that it declares.
        if sum(part.file_size for part in ZipFile(BytesIO(data)).infolist()) > MAX_INFLATED_BYTES:
            raise TooLargeError(f"A workbook may unpack to up to {MAX_INFLATED_BYTES >> 20} MiB")
        book = load_workbook(BytesIO(data), read_only=True, data_only=True, keep_links=False)
        return [_sheet(sheet, allowance) for sheet in book.worksheets]
    except TooLargeError:
        raise
    except Exception:
        # A damaged workbook fails in many ways, with messages that may quote its cells.
        raise InvalidInputError("The file is not an XLSX workbook, or is damaged") from None


def _sheet(sheet: Any, allowance: _Allowance) -> Sheet:
    if sheet.sheet_state != "visible":
        return Sheet(sheet.title, [], hidden=True)
    sheet.reset_dimensions()  # Some programs declare a sheet smaller than it is.
    return Sheet(sheet.title, list(_filled(enumerate(sheet.iter_rows(), 1), _shown, allowance)))


def _shown(cell: Any) -> Cell:
    """A date, or the text that the cell shows."""
    match value := cell.value:
        case None:
            return ""
        case datetime():
            return value.date()
        case date():
            return value
        case int() | float() if abs(value) >= 1e15:
            return f"{value:E}"  # Excel keeps 15 digits, so the rest are lost.
        case int() | float() if value == int(value):
            padded = re.fullmatch("0+", cell.number_format)
            return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return tidy(str(value))


def _filled(
    lines: Iterable[tuple[int, Sequence[Any]]], read: Callable[[Any], Cell], allowance: _Allowance
) -> Iterator[Line]:
    for number, raw in lines:
        allowance.spend(cells=len(raw) + 1)
        if any(cells := [cell and read(cell) for cell in raw]):
            allowance.spend(rows=1)
            yield Line(number, cells)

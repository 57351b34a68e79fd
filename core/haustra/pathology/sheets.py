"""From the bytes of a CSV or XLSX file to rows of cells."""

import csv
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from io import BytesIO, StringIO
from itertools import islice
from typing import Any
from zipfile import ZipFile

import charset_normalizer
from openpyxl import load_workbook

from haustra.errors import InvalidInputError, TooLargeError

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

Cell = str | date
Line = tuple[int, Sequence[Cell]]


@dataclass(frozen=True)
class Sheet:
    name: str
    """Empty for a CSV file."""
    lines: list[Line]
    """Those that are not empty, each with its number in the file."""
    form: str = ""
    """How a CSV file was written."""


def read_sheets(data: bytes, encoding: str, known: Callable[[Sequence[Cell]], int]) -> list[Sheet]:
    """A workbook's visible sheets, or a CSV file as one. `known` counts a line's headings."""
    if len(data) > MAX_BYTES:
        raise TooLargeError(f"The file may have up to {MAX_BYTES >> 20} MiB")
    if data.startswith(_OLE):
        raise InvalidInputError(
            "The file is an XLS workbook or has a password: save it as a plain XLSX or CSV file"
        )
    return _workbook(data) if data.startswith(_ZIP) else [_csv(data, encoding, known)]


def _csv(data: bytes, encoding: str, known: Callable[[Sequence[Cell]], int]) -> Sheet:
    tried = [encoding] if encoding else _ENCODINGS
    decoded = charset_normalizer.from_bytes(data, cp_isolation=tried, threshold=1).best()
    if decoded is None:
        raise InvalidInputError("The file is not text in the expected encoding: name its encoding")
    text = str(decoded)
    top = list(islice(filter(str.strip, StringIO(text, newline=None)), HEADER_WITHIN))

    def headings(separator: str) -> int:
        return max((known(line[:10_000].split(separator)) for line in top), default=0)

    # Title rows and commas in a diagnosis mislead a sniffer; they do not look like a header.
    separator = max(_SEPARATORS, key=headings)
    lines = list(_filled(_records(text, separator), _tidy, _Allowance()))
    return Sheet("", lines, f"{decoded.encoding.replace('_', '-')}, with {_SEPARATORS[separator]}")


def _records(text: str, separator: str) -> Iterator[Line]:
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


def _workbook(data: bytes) -> list[Sheet]:
    try:
        # zipfile never inflates a member past the size that it declares.
        if sum(part.file_size for part in ZipFile(BytesIO(data)).infolist()) > MAX_INFLATED_BYTES:
            raise TooLargeError(f"A workbook may unpack to up to {MAX_INFLATED_BYTES >> 20} MiB")
        book = load_workbook(BytesIO(data), read_only=True, data_only=True, keep_links=False)
        allowance = _Allowance()
        return [
            Sheet(sheet.title, list(_filled(_rows(sheet), _shown, allowance)))
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        ]
    except TooLargeError:
        raise
    except Exception:
        # A damaged workbook fails in many ways, with messages that may quote its cells.
        raise InvalidInputError("The file is not an XLSX workbook, or is damaged") from None


def _rows(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # Some programs declare a sheet smaller than it is.
    return enumerate(sheet.iter_rows(), 1)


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
            return f"{value:E}"  # Excel keeps 15 digits, so the rest are not the lab's.
        case int() | float() if value == int(value):
            padded = re.fullmatch("0+", cell.number_format)
            return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return _tidy(str(value))


def _tidy(text: str) -> str:
    """On one line, without invisible characters. _x000D_ is how XLSX spells a carriage return."""
    visible = re.sub("[\u00ad\u200b\u200e\u200f\ufeff]", "", text)
    return re.sub(r"(?:[\s\x00-\x1f\x7f]|_x000[AD]_)+", " ", visible).strip()


@dataclass
class _Allowance:
    rows: int = MAX_ROWS + HEADER_WITHIN
    cells: int = MAX_CELLS

    def spend(self, *, rows: int = 0, cells: int = 0) -> None:
        self.rows, self.cells = self.rows - rows, self.cells - cells
        if self.rows < 0 or self.cells < 0:
            raise TooLargeError(
                f"The file may have up to {MAX_ROWS:,} rows and {MAX_CELLS:,} cells"
            )


def _filled(
    lines: Iterable[tuple[int, Sequence[Any]]], read: Callable[[Any], Cell], allowance: _Allowance
) -> Iterator[Line]:
    for number, raw in lines:
        allowance.spend(cells=len(raw) + 1)
        if any(cells := [cell and read(cell) for cell in raw]):
            allowance.spend(rows=1)
            yield number, cells

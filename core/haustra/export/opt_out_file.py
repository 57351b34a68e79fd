"""Reading a list of opt-outs from a CSV or XLSX file. A line is understood whole, or reported."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from haustra.db.engine import Database
from haustra.errors import InvalidInputError
from haustra.export.opt_out_ids import NOT_ONE_ID, doubtful, id_in_title, written_alike
from haustra.export.opt_outs import PatientId
from haustra.spreadsheets.cells import Cell, Unreadable, read_identifier
from haustra.spreadsheets.dates import is_date
from haustra.spreadsheets.headings import ISSUER, PATIENT_ID, Headings
from haustra.spreadsheets.sheets import HEADER_WITHIN, Line, Sheet, read_sheets
from haustra.spreadsheets.tables import Row, Table, find_table

# No heading of an ID is surer than another: the column that lost might be the archive's.
_SPELLINGS = {
    "patient_id": ["|".join(PATIENT_ID)],
    "issuer": ISSUER,
    "name": ["(patients?)?(sur|fore|first|last|family|given|full)?name"],
}
_LIKE_AN_ID = re.compile(r"(?=.*\d{3})\S+|[\d\W]*\d{3}[\d\W]*")
_MORE_CELLS = Unreadable(
    "The row has more cells than there are headings. Put each ID on a line of its own, and give "
    "other columns a heading"
)
_ABOVE_THE_HEADER = "stands above the header. Move it below if it is a patient ID, or delete it"
_SECOND_ID = "may be a second patient ID. Put each ID on a line of its own, or clear the cell"

Entry = tuple[int, PatientId | Unreadable]
"""A line's number, and what it says."""


@dataclass(frozen=True)
class Listed:
    patients: list[PatientId]
    problems: list[str]
    """What was not understood, each with its line and the cause."""


def read_opt_outs(
    database: Database, data: bytes, issuer: str = "", heading: str = "", encoding: str = ""
) -> Listed:
    """Every row is an opt-out. `heading` names the column of IDs, if it is not a usual one."""
    headings = Headings(_SPELLINGS, {"patient_id": heading} if heading else {})
    entries: list[tuple[str, PatientId | Unreadable]] = []
    problems, understood = [], False
    for sheet in read_sheets(data, headings, encoding):
        if table := find_table(sheet, partial(_columns, headings)):
            read = [*_above_a_header(database, table), *_below_a_header(sheet, table, issuer)]
        elif not heading and _is_bare_list(sheet):
            read = list(_bare_list(sheet, issuer))
        else:
            if sheet.hidden:
                problems.append(f"Sheet “{sheet.name}” is hidden: show it, or delete it")
            elif sheet.lines:
                problems.append(f"Sheet “{sheet.name}” has no column of patient IDs")
            continue
        understood = True
        entries += [(f"{sheet.name} line {number}".strip(), said) for number, said in read]
    if not understood:
        raise InvalidInputError(
            f"None of the first {HEADER_WITHIN} rows has a heading such as Patient ID or MRN. "
            "Name the heading of the IDs, or give a list of IDs alone"
        )

    given = {said.identifier for _, said in entries if isinstance(said, PatientId)}
    with database.read() as connection:
        doubts = doubtful(connection, given)
    patients = []
    for where, said in entries:
        if isinstance(said, Unreadable):
            problems.append(f"{where}: {said.reason}")
        elif said.identifier in doubts:
            problems.append(f"{where}: “{said.identifier}” {NOT_ONE_ID}")
        else:
            patients.append(said)
    return Listed(patients, problems)


def _columns(headings: Headings[str], cells: Sequence[Cell]) -> dict[str, int] | None:
    places = headings.places(cells)
    ids = places.get("patient_id") or _plain_id(cells)
    if len(ids) > 1:
        raise InvalidInputError(
            f"Columns {ids[0] + 1} and {ids[1] + 1} could both be the patient ID: "
            "name the heading of the right one"
        )
    if not ids:
        return None
    return {column: found[0] for column, found in places.items()} | {"patient_id": ids[0]}


def _plain_id(cells: Sequence[Cell]) -> list[int]:
    """Beside other columns, "ID" may number the rows, and "Patient" may hold names."""
    filled = [(place, str(cell).casefold()) for place, cell in enumerate(cells) if cell]
    return [place for place, text in filled if text == "id" and len(filled) == 1]


def _above_a_header(database: Database, table: Table[str]) -> Iterator[Entry]:
    """A line passes for a title only if nothing in it may be an ID."""
    for line in table.above:
        in_column = str(line.cell(table.places["patient_id"]))
        if _LIKE_AN_ID.fullmatch(in_column[:100]) and not is_date(in_column):
            found: str | None = in_column
        else:
            with database.read() as connection:
                found = id_in_title(connection, " ".join(map(str, line.cells)))
        if found:
            yield line.number, Unreadable(f"“{found}” {_ABOVE_THE_HEADER}")


def _below_a_header(sheet: Sheet, table: Table[str], issuer: str) -> Iterator[Entry]:
    several_columns = len(table.header.cells) > 1
    strays = _stray_ids(sheet, table)
    for row in table.rows:
        if row.unheaded or (row.split and several_columns):
            yield row.line, _MORE_CELLS
        elif row.line in strays:
            yield row.line, Unreadable(f"“{strays[row.line]}” {_SECOND_ID}")
        else:
            yield row.line, _patient(row.cells["patient_id"], _issuer(row) or issuer)


def _stray_ids(sheet: Sheet, table: Table[str]) -> dict[int, str]:
    """By line: a cell that is written like its row's ID, in a column of names or other words."""
    id_place, numbers = table.places["patient_id"], {row.line for row in table.rows}
    columns: defaultdict[int, list[Line]] = defaultdict(list)
    for line in sheet.lines:
        for place, cell in enumerate(line.cells):
            if cell and place != id_place and line.number in numbers:
                columns[place].append(line)
    strays = {}
    for place, lines in columns.items():
        numbered = [line for line in lines if _has_digit(str(line.cell(place)))]
        if place == table.places.get("name") or len(numbered) <= len(lines) / 2:
            for line in numbered:
                if written_alike(str(line.cell(place)), str(line.cell(id_place))):
                    strays[line.number] = str(line.cell(place))
    return strays


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _issuer(row: Row[str]) -> str:
    return str(row.cells.get("issuer", ""))


def _is_bare_list(sheet: Sheet) -> bool:
    """A first cell without a digit is a heading, and may head something else than IDs."""
    return bool(sheet.lines) and _has_digit(str(sheet.lines[0].cells[0]))


def _bare_list(sheet: Sheet, issuer: str) -> Iterator[Entry]:
    for number, cells in sheet.lines:
        yield number, _MORE_CELLS if any(cells[1:]) else _patient(cells[0], issuer)


def _patient(cell: Cell, issuer: str) -> PatientId | Unreadable:
    identifier = read_identifier(cell)
    if isinstance(identifier, Unreadable):
        return identifier
    try:
        patient = PatientId.typed(identifier, issuer)
    except InvalidInputError as error:
        return Unreadable(str(error))
    if not _has_digit(identifier):
        return Unreadable(f"“{identifier}” has no digit. If it is an ID, record it by itself")
    return patient

"""A CSV or XLSX file that gives each frame its group."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from haustra.errors import InvalidInputError
from haustra.spreadsheets.cells import Cell, tidy
from haustra.spreadsheets.headings import Headings
from haustra.spreadsheets.sheets import MAX_BYTES, read_sheets
from haustra.spreadsheets.tables import Table, find_table

_HEADINGS = Headings(
    {
        "file": [f"#?{word}#?" for word in ("file", "filename", "path", "image", "frame")],
        "group": [f"#?{word}#?" for word in ("group", "groupid", "sequence", "sequenceid")],
    }
)
_MAX_ROWS = 500_000
# What spreadsheets and data frames write for no value. It must not become one large group.
_NO_GROUP = re.compile(r"|[-?]|n/?a|<na>|#n/a|nan|null|-?inf(inity)?|#.+[!?]")


def read_group_table(table: Path, folder: Path, files: Sequence[Path]) -> dict[Path, str]:
    """The group of each of the folder's `files` that the table lists."""
    by_name = _by_name(folder, files)
    groups: dict[Path, str] = {}
    for row in _table(table).rows:
        where = f"{table}, line {row.line}"
        name, group = _plain(row.cells["file"]), _group(_plain(row.cells["group"]))
        if row.unheaded:
            raise InvalidInputError(f"{where}: there are more cells than headings.")
        if not name or _NO_GROUP.fullmatch(group):
            raise InvalidInputError(f"{where}: each row needs both a file and a group.")
        found = by_name.get(name.replace("\\", "/").removeprefix("./"), [])
        if not found:
            raise InvalidInputError(f"{where}: {folder} holds no frame called '{name}'.")
        if len(found) > 1:
            raise InvalidInputError(
                f"{where}: several frames are called '{name}'. Give its path within {folder}."
            )
        if groups.setdefault(found[0], group) != group:
            raise InvalidInputError(f"{where}: '{name}' is already in another group.")
    if not groups:
        raise InvalidInputError(f"{table} lists no frames.")
    return groups


def _table(path: Path) -> Table[str]:
    try:
        with path.open("rb") as file:
            sheets = read_sheets(file.read(MAX_BYTES + 1), _HEADINGS, max_rows=_MAX_ROWS)
    except (OSError, InvalidInputError) as error:
        raise InvalidInputError(f"{path} cannot be read. {error}.") from error
    tables = [table for sheet in sheets if (table := find_table(sheet, _columns))]
    if not tables:
        raise InvalidInputError(f"{path} needs a header with the columns file and group.")
    if len(tables) > 1:
        raise InvalidInputError(f"{path} has groups on several sheets. Put them on one.")
    return tables[0]


def _columns(cells: Sequence[Cell]) -> dict[str, int] | None:
    places = {column: found[0] for column, found in _HEADINGS.places(cells).items()}
    return places if places.keys() == {"file", "group"} else None


def _by_name(folder: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """Files by path within the folder, or else by name with or without its ending."""
    named = defaultdict(list)
    for file in files:
        named[_plain(file.name)].append(file)
        named[_plain(file.stem)].append(file)
    return named | {_plain(file.relative_to(folder).as_posix()): [file] for file in files}


def _group(cell: str) -> str:
    """One spelling for each group: A is a, and 07 and 7.0 are 7."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", cell.casefold())


def _plain(text: Cell) -> str:
    # macOS keeps accents in file names apart from their letters.
    return tidy(unicodedata.normalize("NFKC", str(text)))

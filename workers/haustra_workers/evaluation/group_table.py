"""A CSV file that gives each frame its group, as people and spreadsheets write it."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from haustra.errors import InvalidInputError

_FILE_HEADINGS = ("file", "filename", "path", "image", "frame")
_GROUP_HEADINGS = ("group", "groupid", "sequence", "sequenceid")
_SEPARATORS = ",;\t|"
# What spreadsheets and data frames write for no value. It must not become one large group.
_NO_GROUP = re.compile(r"|[-?]|n/?a|<na>|#n/a|nan|null|-?inf(inity)?|#.+[!?]")


def read_group_table(table: Path, folder: Path, files: Sequence[Path]) -> dict[Path, str]:
    """The group of each of the folder's `files` that the table lists."""
    by_name = _by_name(folder, files)
    groups: dict[Path, str] = {}
    for line, name, group in _rows(table):
        where = f"{table}, line {line}"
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


def _rows(table: Path) -> Iterator[tuple[int, str, str]]:
    """The line number, file and group of each row below the header."""
    try:
        lines = table.read_text(encoding="utf-8-sig").splitlines()
        start, separator, columns = _find_header(table, lines)
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        header = next(reader)
        for row in reader:
            cells = [_plain(cell) for cell in row] + [""] * len(header)
            if any(cells[len(header) :]):
                raise InvalidInputError(
                    f"{table}, line {start + reader.line_num}: there are more cells than headings."
                )
            if any(cells) and row != header:
                yield start + reader.line_num, cells[columns[0]], _group(cells[columns[1]])
    except (OSError, UnicodeError, csv.Error) as error:
        raise InvalidInputError(f"{table} cannot be read as CSV in UTF-8 ({error}).") from error


def _find_header(table: Path, lines: Sequence[str]) -> tuple[int, str, tuple[int, int]]:
    """The header's index, its separator, and the columns of the file and the group."""
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator))
            headings = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
            file, group = (
                [headings.index(name) for name in names if name in headings]
                for names in (_FILE_HEADINGS, _GROUP_HEADINGS)
            )
            if file and group:
                return index, separator, (file[0], group[0])
    raise InvalidInputError(f"{table} needs a header with the columns file and group.")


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


def _plain(text: str) -> str:
    # macOS keeps accents in file names apart from their letters.
    return unicodedata.normalize("NFKC", text).strip()

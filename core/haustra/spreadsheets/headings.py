"""Telling which column holds what, by its heading."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from haustra.spreadsheets.cells import Cell

Name = TypeVar("Name", bound=str)
"""What a reader calls a column."""

NUMBER = "(no|nr|num|number|id|#)"
PATIENT_ID = [f"(patient|pat|pt){NUMBER}|pid", f"mrn|(medicalrecord|hospital){NUMBER}"]
ISSUER = ["issuer(ofpatientid)?|assigningauthority"]

_COLUMNS_READ = 256
# Normalising a run of combining marks takes quadratic time.
_LETTERS_READ = 200


class Headings(Generic[Name]):
    """The usual spellings of a reader's columns, and the headings that the user has named.

    A spelling is a pattern for a heading in lower case, without spaces or punctuation. Each
    column's surest comes first. A column that is named with an empty heading is left unread.
    """

    def __init__(
        self, spellings: Mapping[Name, Sequence[str]], named: Mapping[Name, str] | None = None
    ) -> None:
        self._spellings = spellings
        self._named = {column: _folded(heading) for column, heading in (named or {}).items()}
        self._any = re.compile("|".join(one for ranked in spellings.values() for one in ranked))

    def count(self, cells: Sequence[Cell]) -> int:
        """How many of a line's cells are headings."""
        folded = filter(None, map(_folded, cells))
        return sum(one in self._named.values() or bool(self._any.fullmatch(one)) for one in folded)

    def places(self, cells: Sequence[Cell]) -> dict[Name, list[int]]:
        """For each column that a line has, the cells that are its heading. Several are a tie."""
        folded = [_folded(cell) for cell in cells[:_COLUMNS_READ]]
        places = {column: self._places_of(column, folded) for column in self._spellings}
        return {column: found for column, found in places.items() if found}

    def _places_of(self, column: Name, folded: list[str]) -> list[int]:
        if column in self._named:
            return [i for i, one in enumerate(folded) if one and one == self._named[column]]
        free = [(i, one) for i, one in enumerate(folded) if one not in self._named.values()]
        for spelling in self._spellings[column]:
            if found := [i for i, one in free if re.fullmatch(spelling, one)]:
                return found
        return []


def _folded(heading: Cell) -> str:
    """Without case, spaces, punctuation or a hint such as (dd/mm/yyyy)."""
    plain = unicodedata.normalize("NFKC", str(heading)[:_LETTERS_READ]).casefold()
    return re.sub(r"\([dmy/.\- ]+\)|[^\w#]|_", "", plain)

"""A cell's value, and undoing what a spreadsheet does to an identifier."""

import re
from dataclasses import dataclass
from datetime import date

Cell = str | date

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_GUARDED = re.compile(r"""="(.*)"|'(.*)""")
_AS_A_FLOAT = re.compile(r"(\d+)[.,]00?")


@dataclass(frozen=True)
class Unreadable:
    """Why a cell has no value. It may quote the cell, so it is never logged."""

    reason: str


def tidy(text: str) -> str:
    """On one line, without invisible characters. _x000D_ is how XLSX spells a carriage return."""
    visible = re.sub("[\u00ad\u200b\u200e\u200f\ufeff]", "", text)
    return re.sub(r"(?:[\s\x00-\x1f\x7f]|_x000[AD]_)+", " ", visible).strip()


def read_identifier(cell: Cell) -> str | Unreadable:
    """A patient ID, accession number or the like."""
    if isinstance(cell, date):
        return Unreadable("A spreadsheet has turned the ID into a date: save the column as text")
    if _ROUNDED.fullmatch(cell):
        return Unreadable(
            f"“{cell}” is an ID that a spreadsheet has rounded: save the column as text"
        )
    # Programs guard an ID's zeros from Excel as ="007" or '007.
    if found := _GUARDED.fullmatch(cell):
        return found[1] or found[2] or ""
    if found := _AS_A_FLOAT.fullmatch(cell):
        return found[1]
    return cell

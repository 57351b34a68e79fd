"""Reading a column of dates without guessing between day and month."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum

from dateutil import parser

from haustra.spreadsheets.cells import Cell, Unreadable

_TIME = r"(?:(?:,? |T)\d\d?:?\d\d.*|Z)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?)[.日]?{_TIME}")
_COMPACT = re.compile(rf"((?:19|20)\d\d)(\d\d)(\d\d)(?:\d{{4}}|\d{{6}})?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{{4}}|\d\d)\.?{_TIME}")
_SERIAL = re.compile(r"(\d{5})(?:[.,]\d+)?")
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_LONGEST = 60
_EXCEL_EPOCH = date(1899, 12, 30)
_UNLIKE_DEFAULTS = datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC)


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


def read_dates(cells: Sequence[Cell], order: DateOrder | None) -> list[str | Unreadable]:
    """Each cell as YYYYMMDD, or the empty string. Without `order`, the column must prove one."""
    plain = [_normalised(c) if isinstance(c, str) else c for c in cells]
    typed = [found for c in plain if isinstance(c, str) and (found := _YEAR_LAST.fullmatch(c))]
    proven = {fits[0] for found in typed if len(fits := _orders(found)) == 1}
    order = order or (proven.pop() if len(proven) == 1 else None)
    # Opened under the other convention, a file keeps 13/02 as text, and has 01/02 turned round.
    suspect = bool(typed) and all(c.day <= 12 for c in plain if isinstance(c, date))
    return [_read(cell, order, suspect) for cell in plain]


def is_date(text: str) -> bool:
    """Whether it spells a date in either order. Digits alone do not count: they may be an ID."""
    if re.fullmatch(r"[\d.,]*", text) and text.count(".") < 2:
        return False
    return any(isinstance(read_dates([text], order)[0], str) for order in DateOrder)


def _normalised(text: str) -> str:
    # Normalising a run of combining marks takes quadratic time.
    return unicodedata.normalize("NFKC", text) if len(text) < _LONGEST else text


def _read(cell: Cell, order: DateOrder | None, suspect: bool) -> str | Unreadable:
    if isinstance(cell, date):
        if suspect and cell.day != cell.month:
            return _unreadable(
                cell, "may have had its day and month swapped by Excel, as other dates in its "
                "column were left as text: write them all as YYYY-MM-DD"
            )  # fmt: skip
        return _dicom(cell)
    found = _YEAR_LAST.fullmatch(cell)
    if found and not order and len(_orders(found)) == 2 and int(found[1]) != int(found[2]):
        return _unreadable(cell, "may have the day or the month first: give the date order")
    try:
        if found:
            return _dicom(_year_last(found, order or next(iter(_orders(found)), None)))
        return cell and _dicom(_spelled(cell))
    except (ValueError, OverflowError):
        kind = f"{order} date" if found and order else "date"
        return _unreadable(cell, f"is not a {kind}: write it as YYYY-MM-DD")


def _orders(found: re.Match[str]) -> list[DateOrder]:
    """Those under which the numbers could be a day and a month."""
    first, second = int(found[1]), int(found[2])
    readings = {DateOrder.DAY_FIRST: (first, second), DateOrder.MONTH_FIRST: (second, first)}
    return [order for order, (d, m) in readings.items() if 1 <= d <= 31 and 1 <= m <= 12]


def _year_last(found: re.Match[str], order: DateOrder | None) -> date:
    day, month, year = map(int, found.groups())
    if order is DateOrder.MONTH_FIRST:
        day, month = month, day
    return date(year, month, day) if len(found[3]) == 4 else _past(date(2000 + year, month, day))


def _spelled(text: str) -> date:
    if found := _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text):
        return date(*map(int, found.groups()))
    if found := _SERIAL.fullmatch(text):
        return _EXCEL_EPOCH + timedelta(int(found[1]))
    if _MONTH_NAME.search(text) and len(text) < _LONGEST:
        # dateutil takes what is missing from the default, so an incomplete date reads two ways.
        one, other = (parser.parse(text, default=d, ignoretz=True).date() for d in _UNLIKE_DEFAULTS)
        if one == other:
            return one if str(one.year) in text else _past(one)
    raise ValueError


def _past(day: date) -> date:
    """The century of a two-digit year: neither a birth nor a study is in the future."""
    return day.replace(year=day.year - 100) if day.year > datetime.now(UTC).year else day


def _dicom(day: date) -> str:
    return day.isoformat().replace("-", "")


def _unreadable(cell: Cell, problem: str) -> Unreadable:
    return Unreadable(f"“{cell}” {problem}")

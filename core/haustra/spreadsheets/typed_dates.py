"""Dates and ranges of days, as people type them into a search or a command."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from haustra.errors import InvalidInputError
from haustra.spreadsheets.dates import DateOrder, read_dates

_YEAR = re.compile(r"(19|20)\d\d")
_MONTHS = "%Y-%m", "%Y/%m", "%Y.%m", "%m/%Y", "%m.%Y", "%m-%Y", "%B %Y", "%b %Y", "%b-%Y"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_SHORTEST = 6
"""In a spreadsheet five digits are a day's number. Typed, they are an ID."""


def possible_days(text: str, today: date) -> list[str]:
    """Every day, as YYYYMMDD, that the text may mean. `3/4/2024` gives 4 March and 3 April."""
    if day := _named_day(text, today):
        return [f"{day:%Y%m%d}"]
    if len(text) < _SHORTEST:
        return []
    read = (read_dates([text], order)[0] for order in DateOrder)
    return sorted({day for day in read if isinstance(day, str)})


def read_range(first: str, last: str, order: DateOrder | None, today: date) -> tuple[date, date]:
    """A year or a month stands for all of it. Day and month are never guessed between."""
    typed = [" ".join(text.split()) for text in (first, last)]
    spans = []
    for text, day in zip(typed, read_dates(typed, order), strict=True):
        if span := _span(text, today):
            spans.append(span)
        elif day and isinstance(day, str):
            spans.append((date.fromisoformat(day),) * 2)
        else:
            raise InvalidInputError("A date is empty" if isinstance(day, str) else day.reason)
    if (start := spans[0][0]) > (end := spans[1][1]):
        raise InvalidInputError(f"The range ends on {end}, before it begins on {start}")
    return start, end


def _named_day(text: str, today: date) -> date | None:
    ago = _DAYS_AGO.get(text.lower())
    return None if ago is None else today - timedelta(ago)


def _span(text: str, today: date) -> tuple[date, date] | None:
    if day := _named_day(text, today):
        return day, day
    if _YEAR.fullmatch(text):
        return date(int(text), 1, 1), date(int(text), 12, 31)
    for form in _MONTHS:
        with suppress(ValueError):
            start = datetime.strptime(text, form).replace(tzinfo=UTC).date()
            return start, start.replace(day=calendar.monthrange(start.year, start.month)[1])
    return None

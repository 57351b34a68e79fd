"""A range of days, from two dates as people type them."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from haustra.errors import InvalidInputError
from haustra.pathology.dates import read_dates
from haustra.pathology.records import DateOrder

_YEAR = re.compile(r"(19|20)\d\d")
_MONTHS = "%Y-%m", "%Y/%m", "%Y.%m", "%m/%Y", "%m.%Y", "%m-%Y", "%B %Y", "%b %Y", "%b-%Y"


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


def _span(text: str, today: date) -> tuple[date, date] | None:
    if near := {"today": today, "yesterday": today - timedelta(1)}.get(text.lower()):
        return near, near
    if _YEAR.fullmatch(text):
        return date(int(text), 1, 1), date(int(text), 12, 31)
    for form in _MONTHS:
        with suppress(ValueError):
            start = datetime.strptime(text, form).replace(tzinfo=UTC).date()
            return start, start.replace(day=calendar.monthrange(start.year, start.month)[1])
    return None

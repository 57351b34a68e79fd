"""Finding a date in what was typed into the worklist's search."""

from datetime import date, timedelta

from haustra.pathology import DateOrder
from haustra.pathology.dates import read_dates

_NEAR = {"today": 0, "yesterday": 1}
_MOST_WORDS = 3
_SHORTEST = 6
"""In a lab's file five digits are a spreadsheet's day number. Here they are an ID."""


def split_days(text: str, today: date) -> tuple[str, list[str]]:
    """The rest of the text, and every day, as YYYYMMDD, that the date in it may mean.

    `3/4/2024` gives both 4 March and 3 April.
    """
    words = text.split()
    for length in range(1, _MOST_WORDS + 1):
        for start in range(len(words) - length + 1):
            if days := _readings(" ".join(words[start : start + length]), today):
                return " ".join(words[:start] + words[start + length :]), days
    return text, []


def _readings(text: str, today: date) -> list[str]:
    if text.lower() in _NEAR:
        return [f"{today - timedelta(_NEAR[text.lower()]):%Y%m%d}"]
    if len(text) < _SHORTEST:
        return []
    read = (read_dates([text], order)[0] for order in DateOrder)
    return sorted({day for day in read if isinstance(day, str)})

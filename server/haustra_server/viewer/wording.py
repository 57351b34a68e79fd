"""DICOM's values in a clinician's words. The templates call these as filters."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime

from haustra.lesions import Histology, Paris, Segment

_DAYS_IN_MONTH = 365.25 / 12


def person(name: str) -> str:
    """`Yamada^Tarou=山田^太郎` is `Yamada, Tarou · 山田, 太郎`."""
    spellings = []
    for group in name.split("="):
        family, _, others = group.partition("^")
        given = " ".join(others.replace("^", " ").split())
        spellings.append(", ".join(filter(None, [family.strip(), given])))
    return " · ".join(filter(None, spellings)) or "No name"


def day(text: str) -> str:
    """With the month in letters, so that no reader takes it for the day."""
    return f"{found.day} {found:%b %Y}" if (found := _date(text)) else "Undated"


def clock(time: str) -> str:
    return f"{time[:2]}:{time[2:4]}" if time else ""


def moment(at: datetime) -> str:
    local = at.astimezone()
    return f"{local.day} {local:%b %Y, %H:%M %Z}"


def interval(then: str, now: str) -> str:
    """How `then` lies to `now`, such as `14 months earlier`. Empty if either is undated."""
    if not ((first := _date(then)) and (second := _date(now))):
        return ""
    days = abs((second - first).days)
    if not days:
        return "Same day"
    months = round(days / _DAYS_IN_MONTH)
    if days < 60:
        span = counted(days, "day")
    elif months < 24:
        span = counted(months, "month")
    else:
        years, months = divmod(months, 12)
        span = f"{years} y {months} mo" if months else counted(years, "year")
    return f"{span} {'earlier' if first < second else 'later'}"


def age(born: str, on: str) -> int | None:
    return (int(on) - int(born)) // 10000 if _date(born) and _date(on) and born <= on else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for size, unit in (86400, "day"), (3600, "hour"), (60, "minute"):
        if seconds >= 2 * size:
            return counted(int(seconds // size), unit)
    return counted(int(seconds), "second")


def _date(text: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text)
    return None


_FILTERS: list[Callable[..., object]] = [
    person,
    day,
    clock,
    moment,
    interval,
    age,
    counted,
    duration,
]
FILTERS = {function.__name__: function for function in _FILTERS}
TERMS = {"Segment": Segment, "Paris": Paris, "Histology": Histology}

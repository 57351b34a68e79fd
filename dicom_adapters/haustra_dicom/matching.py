"""The kinds of attribute matching in PS3.4 C.2.2.2, as SQL conditions."""

import re
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from haustra.errors import InvalidInputError
from haustra.patients import fold_name
from haustra_dicom import values

Column = sa.ColumnElement[Any]
Condition = sa.ColumnElement[bool]


def is_universal(key: str) -> bool:
    """C.2.2.2.3. Clients also send `*` for dates and UIDs, which allow no wild cards."""
    return not key.strip("*")


def uid_list(column: Column, key: str) -> Condition:
    return column.in_(key.split("\\"))


def number(column: Column, key: str) -> Condition:
    if not re.fullmatch(r"[+-]?\d{1,9}", key, re.ASCII):
        raise InvalidInputError("A key that must be a number is not one")
    return column == int(key)


def string(column: Column, key: str) -> Condition:
    """Single value or wild card matching, by case. Several values are alternatives."""
    return sa.or_(*(_pattern(column, each) for each in key.split("\\")))


def person_name(folded: Column, key: str) -> Condition:
    """In any case. A key of one component group may fit the name's first or any other."""
    name = fold_name(key)
    places = [name] if "=" in name else [name, f"{name}=*", f"*={name}", f"*={name}=*"]
    # "Family^*" must also find a name that has no given name.
    bare = [name.rstrip("^*")] if name.endswith("^*") else []
    return sa.or_(*(_pattern(folded, place) for place in places + bare))


def date_range(column: Column, key: str) -> Condition:
    return _within(column, *_date_bounds(key))


def time_range(column: Column, key: str) -> Condition:
    return _within(column, *_time_bounds(key))


def _date_bounds(key: str) -> tuple[str, str]:
    return _bounds(key, "date", values.date, values.date)


def _time_bounds(key: str) -> tuple[str, str]:
    return _bounds(key, "time", values.time, lambda last: values.time(last, fill="59"))


def _bounds(
    key: str, kind: str, first_of: Callable[[str], str], last_of: Callable[[str], str]
) -> tuple[str, str]:
    first, dash, last = key.partition("-")
    last = last if dash else first
    bounds = first_of(first), last_of(last)
    if (first and not bounds[0]) or (last and not bounds[1]):
        raise InvalidInputError(f"A {kind} key is not a {kind} or a range of them")
    return bounds


def _within(column: Column, first: str, last: str) -> Condition:
    # An absent value is the empty string, which sorts before "0" and so lies in no range.
    return column.between(first or "0", last or "99999999")


def _pattern(column: Column, key: str) -> Condition:
    if "*" not in key and "?" not in key:
        return column == key
    escaped = re.sub(r"[/%_]", r"/\g<0>", key)
    return column.like(re.sub(r"\*+", "%", escaped).replace("?", "_"), escape="/")

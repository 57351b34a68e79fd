"""The kinds of attribute matching in PS3.4 C.2.2.2, as SQL conditions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import FunctionElement

from haustra.catalog.patient_identity import fold_name
from haustra.errors import InvalidInputError, TooLargeError
from haustra_dicom.encoding import values

Column = sa.ColumnElement[Any]
Condition = sa.ColumnElement[bool]

EMPTY = '""'
"""The key that matches where an attribute has no value (C.2.2.2.7)."""
MAX_UIDS = 10_000
MAX_VALUES = 64
MAX_VALUE_LENGTH = 1024


@dataclass(frozen=True)
class Options:
    """The ways of matching that a client has to ask for."""

    combined_datetime: bool = False
    all_values: bool = False
    """Whether a study must have every modality that a key lists, not just one (C.2.2.2.8)."""


def is_universal(key: str) -> bool:
    """C.2.2.2.3. Clients also send `*` for dates and UIDs, which allow no wild cards."""
    return not key.strip("*")


def split(key: str, most: int = MAX_VALUES) -> list[str]:
    """A key's values."""
    parts = key.split("\\", most)
    if len(parts) > most:
        raise TooLargeError(f"A key has more than {most} values")
    if max(map(len, parts)) > MAX_VALUE_LENGTH:
        raise TooLargeError(f"A key's value is longer than {MAX_VALUE_LENGTH} characters")
    return [part for part in parts if part]


def uid_list(column: Column, key: str) -> Condition:
    return column.in_(split(key, MAX_UIDS))


def number(column: Column, key: str) -> Condition:
    if key == EMPTY:
        return column.is_(None)
    if not all(re.fullmatch(r"[+-]?\d{1,9}", part, re.ASCII) for part in split(key)):
        raise InvalidInputError("A key that must be a number is not one")
    return column.in_([int(part) for part in split(key)])


def string(column: Column, key: str) -> Condition:
    """Single value or wild card matching, by case."""
    return _any(column, key, lambda value: _pattern(column, value))


def person_name(written: Column, folded: Column) -> Callable[[str], Condition]:
    """In any case. Each component group of a key must fit one of the name's."""
    groups, has_groups = "=" + folded + "=", _pattern(folded, "*=*")
    # Folding makes two letters of some, such as ß, for which one question mark must do.
    grew = sa.func.length(folded) > sa.func.length(written)

    def has_group(group: str) -> Condition:
        # "Family^*" must also find a name that has no given name.
        parts = group.split("^")
        while is_universal(parts[-1]):
            parts.pop()
        stem = "^".join(parts)
        forms = [stem] if stem == group or stem.endswith("*") else [stem, f"{stem}^*"]
        among_several = sa.or_(*(_pattern(groups, f"*={form}=*") for form in forms))
        return sa.or_(*(_pattern(folded, form) for form in forms), has_groups & among_several)

    def fits(value: str) -> Condition:
        given = [group for group in fold_name(value).split("=", 2) if group.strip("^*")]
        every = sa.and_(sa.true(), *map(has_group, given))
        return every | (grew & _pattern(written, value)) if "?" in value else every

    return lambda key: _any(folded, key, fits)


def date_range(column: Column, key: str) -> Condition:
    return _any(column, key, lambda value: _within(column, *_date_bounds(value)))


def time_range(column: Column, key: str) -> Condition:
    return _any(column, key, lambda value: _within(column, *_time_bounds(value)))


def is_period(dates: str, times: str) -> bool:
    """Whether both keys are ranges of one form, which combined matching needs (C.2.2.2.5)."""
    forms = {re.sub(r"[^-\\]+", "x", key.replace(" ", "")) for key in (dates, times)}
    return forms in ({"x-x"}, {"x-"}, {"-x"})


def period(date: Column, time: Column, dates: str, times: str) -> Condition:
    """Combined matching: from the first time on the first date to the last on the last."""
    (first_day, last_day), (first, last) = _date_bounds(dates), _time_bounds(times)
    conditions = [_within(date, first_day, last_day)]
    if first:
        conditions.append((date > first_day) | _within(time, first, ""))
    if last:
        conditions.append((date < last_day) | _within(time, "", last))
    return sa.and_(*conditions)


class _JsonItems(FunctionElement[Any]):
    name = "items"
    inherit_cache = True


@compiles(_JsonItems, "sqlite")
def _items_in_sqlite(element: _JsonItems, compiler: SQLCompiler, **options: Any) -> str:
    return f"json_each(nullif({compiler.process(element.clauses, **options)}, ''))"


@compiles(_JsonItems, "postgresql")
def _items_in_postgresql(element: _JsonItems, compiler: SQLCompiler, **options: Any) -> str:
    return f"json_array_elements(nullif({compiler.process(element.clauses, **options)}, '')::json)"


def matching_items(sequence: Column, keys: dict[str, str]) -> Column:
    """C.2.2.2.6: the JSON items that each match every key, joined by commas; null if none does."""
    items = _JsonItems(sequence).table_valued(sa.column("value", sa.JSON))
    conditions = (
        string(items.c.value[name].as_string(), key)
        for name, key in keys.items()
        if not is_universal(key)
    )
    joined = sa.func.aggregate_strings(sa.cast(items.c.value, sa.Text), ",")
    return sa.select(joined).select_from(items).where(*conditions).scalar_subquery()


def _any(column: Column, key: str, fits: Callable[[str], Condition]) -> Condition:
    """Several values are alternatives."""
    ways = [column == "" if one == EMPTY else fits(one) for one in split(key)]
    return ways[0] if len(ways) == 1 else sa.or_(sa.false(), *ways)


def _date_bounds(key: str) -> tuple[str, str]:
    def day(text: str) -> str:
        # Clients end ranges on days that do not exist, such as 20240231 and 99999999.
        return text if re.fullmatch("[0-9]{8}", text) else values.date(text)

    return _bounds(key, "date", day, day)


def _time_bounds(key: str) -> tuple[str, str]:
    return _bounds(key, "time", values.time, lambda last: values.time(last, fill="59"))


def _bounds(
    key: str, kind: str, first_of: Callable[[str], str], last_of: Callable[[str], str]
) -> tuple[str, str]:
    first, dash, last = (part.strip() for part in key.partition("-"))
    bounds = first_of(first), last_of(last) if dash else first_of(first)
    if (first and not bounds[0]) or (last and not bounds[1]):
        raise InvalidInputError(f"A {kind} key is not a {kind} or a range of them")
    return bounds


def _within(column: Column, first: str, last: str) -> Condition:
    if last and first > last:
        raise InvalidInputError("A range begins after it ends")
    # An absent value is the empty string, so it lies only in a range without a start.
    return column.between(first, last or "99999999")


def _pattern(column: Column, key: str) -> Condition:
    if "*" not in key and "?" not in key:
        return column == key
    escaped = re.sub(r"[/%_]", r"/\g<0>", key)
    return column.like(re.sub(r"\*+", "%", escaped).replace("?", "_"), escape="/")

"""The attributes that a query returns, and reading their values.

Clients ask for the same ones again and again, and building the statement takes longer than a
small query runs. So each combination is prepared once.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from haustra.batching import batches
from haustra.db.engine import Database
from haustra_dicom.query import matching
from haustra_dicom.query.keys import KEYS, TABLES, Level, joined
from haustra_dicom.query.matching import Column
from haustra_dicom.query.responses import Field, Row

ROWS_AT_ONCE = 500

Item = tuple[tuple[str, str], ...]
"""The keywords and keys of a sequence's item. Empty for an attribute that is no sequence."""


@dataclass(frozen=True)
class _Attribute:
    field: Field
    value: Column
    convert: Callable[[Any], Any] | None = None


class Returned:
    def __init__(self, level: Level, attributes: list[_Attribute]) -> None:
        attributes.sort(key=lambda attribute: attribute.field.tag)
        self.fields = tuple(attribute.field for attribute in attributes)
        self._converters = [(at, one.convert) for at, one in enumerate(attributes) if one.convert]
        key = TABLES[level].c.id
        columns = (one.value.label(f"c{at}") for at, one in enumerate(attributes))
        select = sa.select(*columns, key).select_from(joined(level))
        self._select = select.where(key.in_(sa.bindparam("ids", expanding=True)))

    def rows(self, database: Database, ids: Sequence[int]) -> Iterator[Row]:
        """The values of `fields` for each id. No connection is held while they are sent."""
        for some in batches(ids, ROWS_AT_ONCE):
            found = self.by_id(database, some)
            yield from (found[each] for each in some if each in found)

    def by_id(self, database: Database, ids: Sequence[int]) -> dict[int, list[Any]]:
        with database.read() as connection:
            found = connection.execute(self._select, {"ids": [*ids]}).all()
        rows = {row.pop(): row for row in map(list, found)}
        for at, convert in self._converters:
            for row in rows.values():
                row[at] = convert(row[at])
        return rows


@lru_cache(128)
def prepare(
    level: Level, asked: tuple[tuple[str, Item], ...], added: tuple[tuple[str, str | Column], ...]
) -> Returned:
    """`asked` names keys of the catalogue, and `added` has what the service adds, by keyword."""
    attributes = [
        _Attribute(Field.named(keyword), sa.literal(value) if isinstance(value, str) else value)
        for keyword, value in added
    ]
    for keyword, item in asked:
        key = KEYS[keyword]
        plain = _Attribute(Field.named(keyword), key.value, _distinct if key.gathered else None)
        attributes.append(_sequence(keyword, item) if item else plain)
    return Returned(level, attributes)


def _sequence(keyword: str, item: Item) -> _Attribute:
    names = sorted(dict(item), key=lambda name: Field.named(name).tag)

    def convert(text: str | None) -> list[Row]:
        return [[each[name] for name in names] for each in json.loads(f"[{text or ''}]")]

    field = Field.named(keyword, [Field.named(name) for name in names])
    return _Attribute(field, matching.matching_items(KEYS[keyword].value, dict(item)), convert)


def _distinct(values: str | None) -> str | None:
    return "\\".join(sorted(set(values.split("\\")))) if values and "\\" in values else values

"""From the keys of a C-FIND or QIDO-RS request to the rows that match them."""

import json
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from haustra.database import Database
from haustra.errors import InvalidInputError
from haustra.schema import patients, studies
from haustra_dicom import matching
from haustra_dicom.answers import Field, Row
from haustra_dicom.identifier import Keys
from haustra_dicom.keys import DATES_AND_TIMES, KEYS, SHADOWED, TABLES, Key, Level, joined
from haustra_dicom.matching import Column, Condition, Options
from haustra_dicom.sequences import ITEM_KEYS

_ROWS_AT_ONCE = 500
_EXAMS_OF_PATIENT = (
    sa.select(sa.func.aggregate_strings(studies.c.uid, "\\"))
    .where(studies.c.patient_id == patients.c.id)
    .scalar_subquery()
)


@dataclass(frozen=True)
class Matches:
    ids: Sequence[int]
    """Of the level's rows, in the order received."""
    exams: list[str]
    """The Study Instance UIDs that they tell of, for the audit trail."""


@dataclass(frozen=True)
class _Returned:
    field: Field
    value: Column
    convert: Callable[[Any], Any] | None = None


class Query:
    """Keys, understood. Those of the levels above the one asked for match too.

    `always` holds what the service adds to every answer, by keyword.
    """

    def __init__(
        self,
        keys: Keys,
        level: Level,
        options: Options = Options(),  # noqa: B008
        always: Mapping[str, str | Column] | None = None,
    ) -> None:
        self.level = level
        self.conditions: list[Condition] = []
        self.unmatched: list[str] = []
        """The keys whose values take no part in the matching."""
        self.unanswered: list[str] = []
        """The keys that are not held at this level, and so are missing from the answers."""
        self._options = options
        self._returned = [
            _Returned(Field.named(keyword), sa.literal(value) if isinstance(value, str) else value)
            for keyword, value in (always or {}).items()
        ]
        for keyword in keys:
            if keyword in KEYS and KEYS[keyword].level <= level:
                self._add(keyword, keys)
            elif keyword not in (always or {}):
                self._pass_over(keyword, keys[keyword])
        self._returned.sort(key=lambda returned: returned.field.tag)
        self.fields = [returned.field for returned in self._returned]

    def find(self, database: Database, offset: int = 0, limit: int | None = None) -> Matches:
        key = TABLES[self.level].c.id
        exam = _EXAMS_OF_PATIENT if self.level is Level.PATIENT else studies.c.uid
        wanted = sa.select(key, exam).select_from(joined(self.level)).where(*self.conditions)
        if self.level is Level.IMAGE:
            wanted = wanted.where(~SHADOWED)
        # Without the sum, SQLite would rather walk the table in order than use a key's index.
        wanted = wanted.order_by(key + 0 if self.conditions else key).offset(offset).limit(limit)
        ids, exams = array("q"), {}
        with database.read() as connection:
            for rows in connection.execute(wanted).partitions(_ROWS_AT_ONCE):
                ids.extend([row[0] for row in rows])
                exams.update({row[1]: None for row in rows})
        return Matches(ids, [uid for uids in exams if uids for uid in uids.split("\\")])

    def rows(self, database: Database, ids: Sequence[int]) -> Iterator[Row]:
        """The values of `fields` for each id. No connection is held while they are sent."""
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            some = ids[start : start + _ROWS_AT_ONCE]
            found = self.rows_by(database, TABLES[self.level].c.id, some)
            yield from (found[each] for each in some if each in found)

    def rows_by(self, database: Database, key: Column, wanted: Sequence[Any]) -> dict[Any, Row]:
        """The rows with these values of a unique column, whatever the conditions."""
        columns = (each.value.label(f"c{at}") for at, each in enumerate(self._returned))
        select = sa.select(*columns, key).select_from(joined(self.level)).where(key.in_([*wanted]))
        with database.read() as connection:
            rows = {row.pop(): row for row in map(list, connection.execute(select).all())}
        for at, returned in enumerate(self._returned):
            if returned.convert:
                for row in rows.values():
                    row[at] = returned.convert(row[at])
        return dict(rows)

    def _add(self, keyword: str, keys: Keys) -> None:
        key, wanted = KEYS[keyword], keys[keyword]
        if keyword in ITEM_KEYS and not _has_value(wanted if isinstance(wanted, str) else ""):
            self._add_sequence(keyword, {} if isinstance(wanted, str) else wanted)
            return
        if keyword in ITEM_KEYS or not isinstance(wanted, str):
            raise InvalidInputError(f"{keyword} has the wrong value representation")
        convert = _distinct if key.gathered else None
        self._returned.append(_Returned(Field.named(keyword), key.value, convert))
        if not matching.is_universal(wanted):
            self._match(keyword, key, wanted, keys)

    def _match(self, keyword: str, key: Key, wanted: str, keys: Keys) -> None:
        if key.match is None:
            self.unmatched.append(keyword)
        elif pair := self._period(keyword, keys):
            date, time = pair
            if keyword == date:
                ranges = wanted, str(keys[time])
                self.conditions.append(matching.period(key.value, KEYS[time].value, *ranges))
        elif self._options.all_values and keyword == "ModalitiesInStudy":
            self.conditions += map(key.match, matching.split(wanted))
        else:
            self.conditions.append(key.match(wanted))

    def _period(self, keyword: str, keys: Keys) -> tuple[str, str] | None:
        """The date and time keys that are matched as one, if this is either of them."""
        for pair in DATES_AND_TIMES.items() if self._options.combined_datetime else ():
            if keyword in pair and all(matching.is_range(str(keys.get(k, ""))) for k in pair):
                return pair
        return None

    def _add_sequence(self, keyword: str, item: Keys) -> None:
        held = ITEM_KEYS[keyword]
        for name in item:
            if name not in held:
                self._pass_over(f"{keyword}.{name}", item[name])
        names = [name for name in held if name in item or not item]
        names.sort(key=lambda name: Field.named(name).tag)
        wanted = {name: str(item[name]) for name in names if _has_value(item.get(name, ""))}
        items = matching.matching_items(KEYS[keyword].value, wanted)
        if wanted:
            self.conditions.append(items.is_not(None))

        def convert(text: str | None) -> list[Row]:
            return [[each[name] for name in names] for each in json.loads(f"[{text or ''}]")]

        field = Field.named(keyword, [Field.named(name) for name in names])
        self._returned.append(_Returned(field, items, convert))

    def _pass_over(self, keyword: str, wanted: str | Keys) -> None:
        self.unanswered.append(keyword)
        if _has_value(wanted):
            self.unmatched.append(keyword)


def _has_value(wanted: str | Keys) -> bool:
    if isinstance(wanted, str):
        return not matching.is_universal(wanted)
    return any(map(_has_value, wanted.values()))


def _distinct(values: str | None) -> str | None:
    return "\\".join(sorted(set(values.split("\\")))) if values and "\\" in values else values

"""From the keys of a C-FIND or QIDO-RS request to the rows that match them."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from haustra.db.engine import Database
from haustra.db.schema import patients, studies
from haustra.errors import InvalidInputError
from haustra_dicom.encoding.sequences import ITEM_KEYS
from haustra_dicom.query import matching
from haustra_dicom.query.identifier import Keys
from haustra_dicom.query.keys import DATES_AND_TIMES, KEYS, SHADOWED, TABLES, Level, joined
from haustra_dicom.query.matching import Column, Condition, Options
from haustra_dicom.query.return_keys import ROWS_AT_ONCE, Item, prepare

_STUDIES_OF_PATIENT = (
    sa.select(sa.func.aggregate_strings(studies.c.uid, "\\"))
    .where(studies.c.patient_id == patients.c.id)
    .scalar_subquery()
)


def _everything(level: Level) -> sa.Select[int, Any]:
    key = TABLES[level].c.id
    study = _STUDIES_OF_PATIENT if level is Level.PATIENT else studies.c.uid
    # Without the sum, SQLite would rather walk the table in order than use a key's index.
    wanted = sa.select(key, study).select_from(joined(level)).order_by(key + sa.literal_column("0"))
    if level is Level.PATIENT:  # Of some, only rejected objects are held.
        return wanted.where(sa.exists().where(studies.c.patient_id == patients.c.id))
    return wanted.where(~SHADOWED) if level is Level.IMAGE else wanted


_EVERYTHING = [_everything(level) for level in Level]


@dataclass(frozen=True)
class Matches:
    ids: Sequence[int]
    """Of the level's rows, in the order received."""
    exams: list[str]
    """The Study Instance UIDs that they tell of, for the audit trail."""


class Query:
    """Keys, understood. Those of every level match, and those of lower levels are not returned.

    `always` holds what the service adds to every answer, by keyword.
    """

    def __init__(
        self, keys: Keys, level: Level, options: Options, always: Mapping[str, str | Column]
    ) -> None:
        self.conditions: list[Condition] = []
        self.unmatched: list[str] = []
        """The keys whose values take no part in the matching."""
        self.unanswered: list[str] = []
        """The keys that are not held at this level, and so are missing from the answers."""
        self._keys, self._level, self._options = keys, level, options
        asked, below, deepest = [], [], level
        for keyword, wanted in keys.items():
            if keyword not in KEYS:
                if keyword not in always:
                    self._pass_over(keyword, wanted)
                continue
            item = self._item(keyword, wanted)
            conditions = self._conditions(keyword, item) if _has_value(wanted) else []
            if KEYS[keyword].level <= level:
                asked.append((keyword, item))
                self.conditions += conditions
                continue
            self.unanswered.append(keyword)
            if conditions:
                below += conditions
                deepest = max(deepest, KEYS[keyword].level)
        if below:
            key = TABLES[level].c.id
            parents = sa.select(key).select_from(joined(deepest)).where(*below).correlate(None)
            self.conditions.append(key.in_(parents))
        self.returned = prepare(level, tuple(asked), tuple(always.items()))

    def find(self, database: Database, offset: int = 0, limit: int | None = None) -> Matches:
        wanted = _EVERYTHING[self._level].where(*self.conditions)
        if offset or limit is not None:
            wanted = wanted.offset(offset).limit(limit)
        ids = array("q")
        study_uids: dict[str | None, None] = {}
        with database.read() as connection:
            for rows in connection.execute(wanted).partitions(ROWS_AT_ONCE):
                ids.extend([row[0] for row in rows])
                study_uids.update({row[1]: None for row in rows})
        return Matches(ids, [uid for uids in study_uids if uids for uid in uids.split("\\")])

    def count(self, database: Database) -> int:
        wanted = _EVERYTHING[self._level].where(*self.conditions).order_by(None)
        with database.read() as connection:
            return connection.execute(wanted.with_only_columns(sa.func.count())).scalar_one()

    def _item(self, keyword: str, wanted: str | Keys) -> Item:
        """What a sequence's key asks of its items. With no keys inside, that is all of each."""
        if keyword not in ITEM_KEYS and isinstance(wanted, str):
            return ()
        if keyword not in ITEM_KEYS or (isinstance(wanted, str) and _has_value(wanted)):
            raise InvalidInputError(f"{keyword} has the wrong value representation")
        given = {} if isinstance(wanted, str) else wanted
        item = []
        for name, key in given.items():
            if name in ITEM_KEYS[keyword] and isinstance(key, str):
                item.append((name, key))
            else:
                self._pass_over(f"{keyword}.{name}", key)
        return tuple(item or ((name, "") for name in ITEM_KEYS[keyword]))

    def _conditions(self, keyword: str, item: Item) -> list[Condition]:
        key, wanted = KEYS[keyword], str(self._keys[keyword])
        if item:
            some = matching.matching_items(key.value, dict(item)).is_not(None)
            return [some] if _has_value(dict(item)) else []
        if key.match is None:
            self.unmatched.append(keyword)
            return []
        if pair := self._period(keyword):
            time = pair[1]
            if keyword == time:
                return []
            return [matching.period(key.value, KEYS[time].value, wanted, str(self._keys[time]))]
        if self._options.all_values and key.gathered:
            return [*map(key.match, matching.split(wanted))]
        return [key.match(wanted)]

    def _period(self, keyword: str) -> tuple[str, str] | None:
        """The date and time keys that are matched as one, if this is either of them."""
        for pair in DATES_AND_TIMES.items() if self._options.combined_datetime else ():
            if keyword in pair and matching.is_period(*(str(self._keys.get(k, "")) for k in pair)):
                return pair
        return None

    def _pass_over(self, keyword: str, wanted: str | Keys) -> None:
        self.unanswered.append(keyword)
        if _has_value(wanted):
            self.unmatched.append(keyword)


def _has_value(wanted: str | Keys) -> bool:
    if isinstance(wanted, str):
        return not matching.is_universal(wanted)
    return any(map(_has_value, wanted.values()))

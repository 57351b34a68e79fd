"""Study Root C-FIND: from an identifier to the identifiers that match it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import sqlalchemy as sa
from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR

from haustra.database import Database
from haustra.errors import InvalidInputError
from haustra.schema import instances, patients, series, studies
from haustra_dicom import matching, values
from haustra_dicom.matching import Column, Condition

_ROWS_AT_ONCE = 500
_NOT_KEYS = {"QueryRetrieveLevel", "SpecificCharacterSet", "RetrieveAETitle"}


class Level(IntEnum):
    STUDY = 0
    SERIES = 1
    IMAGE = 2


@dataclass(frozen=True)
class Key:
    level: Level
    value: Column
    match: Callable[[str], Condition] | None
    """None for a key that is only returned."""


def _key(
    level: Level,
    column: Column,
    kind: Callable[[Column, str], Condition] = matching.string,
    on: Column | None = None,
) -> Key:
    return Key(level, column, lambda key: kind(column if on is None else on, key))


_sibling, _member = series.alias(), instances.alias()
_IN_STUDY = _sibling.c.study_id == studies.c.id


def _of_study(column: Column, *, members: bool = False) -> Column:
    source = _sibling.join(_member) if members else _sibling
    return sa.select(column).select_from(source).where(_IN_STUDY).scalar_subquery()


_MEMBERS = sa.func.count(_member.c.uid.distinct())
KEYS = {
    "PatientName": _key(Level.STUDY, patients.c.name, matching.person_name, patients.c.folded_name),
    "PatientID": _key(Level.STUDY, patients.c.identifier),
    "IssuerOfPatientID": _key(Level.STUDY, patients.c.issuer),
    "PatientBirthDate": _key(Level.STUDY, patients.c.birth_date, matching.date_range),
    "PatientSex": _key(Level.STUDY, patients.c.sex),
    "StudyInstanceUID": _key(Level.STUDY, studies.c.uid, matching.uid_list),
    "StudyDate": _key(Level.STUDY, studies.c.date, matching.date_range),
    "StudyTime": _key(Level.STUDY, studies.c.time, matching.time_range),
    "AccessionNumber": _key(Level.STUDY, studies.c.accession),
    "StudyID": _key(Level.STUDY, studies.c.identifier),
    "StudyDescription": _key(Level.STUDY, studies.c.description),
    "ReferringPhysicianName": _key(
        Level.STUDY, studies.c.referrer, matching.person_name, studies.c.folded_referrer
    ),
    "ModalitiesInStudy": Key(
        Level.STUDY,
        _of_study(sa.func.aggregate_strings(_sibling.c.modality, "\\")),
        lambda key: sa.exists().where(_IN_STUDY, matching.string(_sibling.c.modality, key)),
    ),
    "NumberOfStudyRelatedSeries": Key(Level.STUDY, _of_study(sa.func.count()), None),
    "NumberOfStudyRelatedInstances": Key(Level.STUDY, _of_study(_MEMBERS, members=True), None),
    "SeriesInstanceUID": _key(Level.SERIES, series.c.uid, matching.uid_list),
    "Modality": _key(Level.SERIES, series.c.modality),
    "SeriesNumber": _key(Level.SERIES, series.c.number, matching.number),
    "SeriesDescription": _key(Level.SERIES, series.c.description),
    "BodyPartExamined": _key(Level.SERIES, series.c.body_part),
    "NumberOfSeriesRelatedInstances": Key(
        Level.SERIES,
        sa.select(_MEMBERS).where(_member.c.series_id == series.c.id).scalar_subquery(),
        None,
    ),
    "SOPInstanceUID": _key(Level.IMAGE, instances.c.uid, matching.uid_list),
    "SOPClassUID": _key(Level.IMAGE, instances.c.sop_class, matching.uid_list),
    "InstanceNumber": _key(Level.IMAGE, instances.c.number, matching.number),
    "NumberOfFrames": Key(Level.IMAGE, sa.func.nullif(instances.c.frame_count, 0), None),
    "Rows": Key(Level.IMAGE, instances.c.height, None),
    "Columns": Key(Level.IMAGE, instances.c.width, None),
}
_UNIQUE_KEYS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_TABLES = (studies, series, instances)

_SHADOWED = instances.c.conflict & sa.exists().where(
    _member.c.uid == instances.c.uid,
    _member.c.series_id == instances.c.series_id,
    _member.c.id < instances.c.id,
)


class Query:
    """An identifier, understood. Keys of the levels above the one asked for match too."""

    def __init__(self, identifier: Dataset, level: Level | None = None) -> None:
        self.level = _level(identifier) if level is None else level
        self.conditions: list[Condition] = []
        self.ignores_keys = False
        """Whether a key with a value takes no part in the matching (status FF01)."""
        self._returned = {keyword: KEYS[keyword] for keyword in _UNIQUE_KEYS[: self.level + 1]}
        for element in identifier:
            if element.keyword in _NOT_KEYS or element.is_private or element.tag.element == 0:
                continue
            key, wanted = KEYS.get(element.keyword), values.text(identifier, element.tag)
            if key and key.level <= self.level:
                self._returned[element.keyword] = key
            if matching.is_universal(wanted):
                continue
            if key and key.level <= self.level and key.match:
                self.conditions.append(key.match(wanted))
            else:
                self.ignores_keys = True

    def run(self, database: Database) -> Iterator[Dataset]:
        """Each match, oldest first. No connection is held while the caller sends them."""
        table, last = _TABLES[self.level], 0
        wanted = self._select(table.c.id).where(*self.conditions).order_by(table.c.id)
        if self.level is Level.IMAGE:
            wanted = wanted.where(~_SHADOWED)
        while True:
            with database.read() as connection:
                rows = connection.execute(
                    wanted.where(table.c.id > last).limit(_ROWS_AT_ONCE)
                ).all()
            yield from (self._answer(row._mapping) for row in rows)
            if len(rows) < _ROWS_AT_ONCE:
                return
            last = rows[-1].id

    def describe(self, database: Database, sha256s: list[str]) -> list[Dataset]:
        """The answer for each of these files, whatever the conditions."""
        wanted = self._select(instances.c.sha256).where(instances.c.sha256.in_(sha256s))
        with database.read() as connection:
            rows = {row.sha256: row._mapping for row in connection.execute(wanted)}
        return [self._answer(rows[sha256]) for sha256 in sha256s]

    def _select(self, first: Column) -> sa.Select[Any]:
        source = studies.join(patients)
        for table in _TABLES[1 : self.level + 1]:
            source = source.join(table)
        returned = (key.value.label(keyword) for keyword, key in self._returned.items())
        return sa.select(first, *returned).select_from(source)

    def _answer(self, row: Mapping[Any, Any]) -> Dataset:
        answer = Dataset()
        answer.QueryRetrieveLevel = self.level.name
        for keyword in self._returned:
            value = row[keyword]
            if isinstance(value, str) and not value.isascii():
                answer.SpecificCharacterSet = "ISO_IR 192"
            if keyword == "ModalitiesInStudy":
                value = sorted(set(value.split("\\")) - {""})
            answer.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))
        return answer


def _level(identifier: Dataset) -> Level:
    try:
        return Level[values.text(identifier, "QueryRetrieveLevel").upper()]
    except KeyError:
        raise InvalidInputError("QueryRetrieveLevel must be STUDY, SERIES or IMAGE") from None

"""The attributes that a query can match and return, and where the catalogue keeps each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

import sqlalchemy as sa

from haustra.db.schema import instances, patients, series, studies
from haustra_dicom.query import matching
from haustra_dicom.query.matching import Column, Condition


class Level(IntEnum):
    PATIENT = 0
    STUDY = 1
    SERIES = 2
    IMAGE = 3


@dataclass(frozen=True)
class Key:
    level: Level
    value: Column
    match: Callable[[str], Condition] | None = None
    """None for a key that is only returned, and for a sequence."""
    gathered: bool = False
    """Whether it lists the values of a study's members, which may repeat."""


TABLES = (patients, studies, series, instances)
UNIQUE_KEYS = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
DATES_AND_TIMES = {
    "StudyDate": "StudyTime",
    "SeriesDate": "SeriesTime",
    "PerformedProcedureStepStartDate": "PerformedProcedureStepStartTime",
}

_study, _sibling, _member = studies.alias(), series.alias(), instances.alias()
_MEMBERS, _COUNT = sa.func.count(_member.c.uid.distinct()), sa.func.count()
_OF_PATIENT = _study.c.patient_id == patients.c.id
_OF_STUDY = _sibling.c.study_id == studies.c.id
_OF_SERIES = _member.c.series_id == series.c.id

SHADOWED = instances.c.conflict & sa.exists().where(
    _member.c.uid == instances.c.uid,
    _member.c.series_id == instances.c.series_id,
    _member.c.id < instances.c.id,
)
"""An instance whose series has an earlier one with its UID, which is the one that is answered."""


def joined(level: Level) -> sa.FromClause:
    """A level's table with those above it."""
    source: sa.FromClause = patients
    for table in TABLES[1 : level + 1]:
        source = source.join(table)
    return source


def _key(column: sa.Column[str], kind: Callable[[Column, str], Condition] = matching.string) -> Key:
    return Key(Level(TABLES.index(column.table)), column, partial(kind, column))


def _name(written: sa.Column[str], folded: Column) -> Key:
    fits, row = matching.person_name(written, folded), written.table.c.id
    # Apart from the join, a pattern is tried on the index of names, and once for each.
    named = sa.select(row).correlate(None)
    return replace(_key(written), match=lambda key: row.in_(named.where(fits(key))))


def _count(level: Level, count: Column, source: sa.FromClause, within: Condition) -> Key:
    return Key(level, sa.select(count).select_from(source).where(within).scalar_subquery())


def _gathered(
    column: Column, source: sa.FromClause, kind: Callable[[Column, str], Condition]
) -> Key:
    members = sa.select(sa.func.aggregate_strings(column, "\\")).select_from(source)
    members = members.where(_OF_STUDY, column != "")

    def match(key: str) -> Condition:
        some = members.with_only_columns(column)
        return ~some.exists() if key == matching.EMPTY else some.where(kind(column, key)).exists()

    return Key(Level.STUDY, members.scalar_subquery(), match, gathered=True)


_FRAMES = sa.func.nullif(instances.c.frame_count, 0)
KEYS = {
    "PatientName": _name(patients.c.name, patients.c.folded_name),
    "PatientID": _key(patients.c.identifier),
    "IssuerOfPatientID": _key(patients.c.issuer),
    "PatientBirthDate": _key(patients.c.birth_date, matching.date_range),
    "PatientSex": _key(patients.c.sex),
    "NumberOfPatientRelatedStudies": _count(Level.PATIENT, _COUNT, _study, _OF_PATIENT),
    "NumberOfPatientRelatedSeries": _count(
        Level.PATIENT, _COUNT, _study.join(_sibling), _OF_PATIENT
    ),
    "NumberOfPatientRelatedInstances": _count(
        Level.PATIENT, _MEMBERS, _study.join(_sibling).join(_member), _OF_PATIENT
    ),
    "StudyInstanceUID": _key(studies.c.uid, matching.uid_list),
    "StudyDate": _key(studies.c.date, matching.date_range),
    "StudyTime": _key(studies.c.time, matching.time_range),
    "AccessionNumber": _key(studies.c.accession),
    "StudyID": _key(studies.c.identifier),
    "StudyDescription": _key(studies.c.description),
    "InstitutionName": _key(studies.c.institution),
    "ReferringPhysicianName": _name(studies.c.referrer, studies.c.folded_referrer),
    "ProcedureCodeSequence": Key(Level.STUDY, studies.c.procedure_codes),
    "ModalitiesInStudy": _gathered(_sibling.c.modality, _sibling, matching.string),
    "SOPClassesInStudy": _gathered(_member.c.sop_class, _sibling.join(_member), matching.uid_list),
    "NumberOfStudyRelatedSeries": _count(Level.STUDY, _COUNT, _sibling, _OF_STUDY),
    "NumberOfStudyRelatedInstances": _count(
        Level.STUDY, _MEMBERS, _sibling.join(_member), _OF_STUDY
    ),
    "SeriesInstanceUID": _key(series.c.uid, matching.uid_list),
    "Modality": _key(series.c.modality),
    "SeriesNumber": _key(series.c.number, matching.number),
    "SeriesDescription": _key(series.c.description),
    "BodyPartExamined": _key(series.c.body_part),
    "SeriesDate": _key(series.c.date, matching.date_range),
    "SeriesTime": _key(series.c.time, matching.time_range),
    "PerformedProcedureStepStartDate": _key(series.c.step_date, matching.date_range),
    "PerformedProcedureStepStartTime": _key(series.c.step_time, matching.time_range),
    "RequestAttributesSequence": Key(Level.SERIES, series.c.requests),
    "NumberOfSeriesRelatedInstances": _count(Level.SERIES, _MEMBERS, _member, _OF_SERIES),
    "SOPInstanceUID": _key(instances.c.uid, matching.uid_list),
    "SOPClassUID": _key(instances.c.sop_class, matching.uid_list),
    "AvailableTransferSyntaxUID": _key(instances.c.transfer_syntax, matching.uid_list),
    "InstanceNumber": _key(instances.c.number, matching.number),
    "NumberOfFrames": Key(Level.IMAGE, _FRAMES, partial(matching.number, _FRAMES)),
    "Rows": _key(instances.c.height, matching.number),
    "Columns": _key(instances.c.width, matching.number),
    "BitsAllocated": _key(instances.c.bits, matching.number),
}

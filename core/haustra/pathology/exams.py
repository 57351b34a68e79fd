"""Finding the one exam that a row is about."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.pathology.reading import LabRow
from haustra.pathology.records import Column, Outcome, Refusal
from haustra.patients import is_placeholder
from haustra.schema import patients, studies

_KEYS = {
    Column.STUDY_UID: studies.c.uid,
    Column.ACCESSION: studies.c.accession,
    Column.PATIENT_ID: patients.c.identifier,
}
_NAMES = {
    Column.STUDY_UID: "study UID",
    Column.ACCESSION: "accession number",
    Column.PATIENT_ID: "patient ID",
    Column.ISSUER: "issuer",
    Column.BIRTH_DATE: "birth date",
    Column.DATE: "date",
}
_OF_A_SPECIMEN = Column.LESION, Column.SPECIMEN, Column.SEGMENT, Column.HISTOLOGY
_DITTO = re.compile(r"\W*((ditto|same|(same )?as above)\W*)?", re.IGNORECASE)
_EXAMS = sa.select(
    *(studies.c.id, patients.c.id, patients.c.name, patients.c.held),
    *(*_KEYS.values(), patients.c.issuer, patients.c.birth_date, studies.c.date),
).join_from(studies, patients)


@dataclass(frozen=True)
class Exam:
    id: int
    patient: int
    patient_name: str
    held: bool
    values: dict[Column, str]


class Exams:
    """The exams that any of a file's rows could mean, fetched at once."""

    def __init__(self, connection: sa.Connection, rows: Sequence[LabRow]) -> None:
        self._known: defaultdict[tuple[Column, str], list[Exam]] = defaultdict(list)
        for column, field in _KEYS.items():
            if not (keys := {row.values[column].lstrip("0") for row in rows} - {""}):
                continue
            wanted = _EXAMS.where(sa.func.ltrim(field, "0").in_(keys)).order_by(studies.c.id)
            for id_, patient, name, held, *values in connection.execute(wanted):
                exam = Exam(id_, patient, name, held, dict(zip(_NAMES, values, strict=True)))
                self._known[column, _unpadded(exam.values[column])].append(exam)

    def find(self, row: LabRow) -> Exam | Refusal:
        """All that the row says must agree with the exam."""
        given = row.values
        key = self._key(given)
        if key is None:
            reason = "The row needs an accession number, or a patient ID and a date"
            return Refusal(Outcome.UNREADABLE, reason)
        found = self._named(key, given[key])
        if key is Column.PATIENT_ID:
            found = [exam for exam in found if not is_placeholder(exam.values[key])]
        if not found:
            return Refusal(Outcome.UNMATCHED, f"No exam has this {_NAMES[key]}")

        for column in Column.PATIENT_ID, Column.ISSUER, Column.BIRTH_DATE:
            if not (found := self._agreeing(found, column, given[column])):
                return _disagreement(key, column)
        # The exam that is meant may be missing here, so a date cannot choose between people.
        if key is Column.PATIENT_ID and len({exam.patient for exam in found}) > 1:
            return _several_patients(found)
        if key is Column.PATIENT_ID:
            found = [exam for exam in found if exam.values[Column.DATE]]
        for column in Column.DATE, Column.ACCESSION, Column.STUDY_UID:
            if not (found := self._agreeing(found, column, given[column])):
                return _disagreement(key, column)
        return _only(found, given)

    def strays(
        self, rows: Sequence[LabRow], found: Sequence[Exam | Refusal]
    ) -> defaultdict[int, list[LabRow]]:
        """By an exam's id, the rows that found no exam but may be about that one.

        A row without identifiers may continue the one above it, as under merged cells.
        """
        strays = defaultdict(list)
        placed = {exam.id for exam in found if isinstance(exam, Exam)}
        meant: set[int] = set()
        for row, exam in zip(rows, found, strict=True):
            if isinstance(exam, Exam):
                meant = {exam.id}
                continue
            if not all(_DITTO.fullmatch(row.values[column]) for column in _KEYS):
                meant = self._possible(row.values) & placed
            if any(row.cells.get(column) for column in _OF_A_SPECIMEN):
                for exam_id in meant:
                    strays[exam_id].append(row)
        return strays

    def _possible(self, given: dict[Column, str]) -> set[int]:
        """The exams that any one identifier names, since the others may be mistyped."""
        named = {key: self._named(key, given[key]) for key in _KEYS if given[key]}
        of_patient = self._agreeing(
            named.pop(Column.PATIENT_ID, []), Column.DATE, given[Column.DATE]
        )
        return {exam.id for exams in (of_patient, *named.values()) for exam in exams}

    def _key(self, given: dict[Column, str]) -> Column | None:
        """The surest that the archive knows: a tower with no worklist sends no accession."""
        usable = [c for c in _KEYS if given[c] and (c != Column.PATIENT_ID or given[Column.DATE])]
        known = [column for column in usable if self._named(column, given[column])]
        return next(iter(known or usable), None)

    def _named(self, column: Column, value: str) -> list[Exam]:
        """A number without leading zeros may have lost them; one that has them is as written."""
        alike = self._known.get((column, _unpadded(value)), [])
        exact = [exam for exam in alike if exam.values[column] == value]
        return exact if exact and value.startswith("0") else alike

    def _agreeing(self, exams: list[Exam], column: Column, value: str) -> list[Exam]:
        """What the tower left out contradicts nothing, but a missing issuer is an issuer."""
        if not value:
            return exams
        same = {e.values[column] for e in self._named(column, value)} | {value}
        allowed = same if column is Column.ISSUER else same | {""}
        return [exam for exam in exams if exam.values[column] in allowed]


def _unpadded(identifier: str) -> str:
    return identifier.lstrip("0") if identifier.isdecimal() else identifier


def _only(found: list[Exam], given: dict[Column, str]) -> Exam | Refusal:
    if len({exam.patient for exam in found}) > 1:
        return _several_patients(found)
    if len(found) > 1:
        reason = f"{len(found)} exams of the patient fit: add the accession number or study UID"
        return Refusal(Outcome.AMBIGUOUS, reason)
    [exam] = found
    sure = given[Column.STUDY_UID] or (given[Column.BIRTH_DATE] and exam.values[Column.BIRTH_DATE])
    if exam.held and not sure:
        reason = "The patient ID is also known with another birth date"
        return Refusal(Outcome.AMBIGUOUS, f"{reason}: add the birth date or the study UID")
    return exam


def _disagreement(key: Column, column: Column) -> Refusal:
    reason = f"No exam has both this {_NAMES[key]} and this {_NAMES[column]}"
    if column is Column.ACCESSION:
        reason += ". If that is the lab's own number, name its column as the report"
    return Refusal(Outcome.UNMATCHED, reason)


def _several_patients(found: list[Exam]) -> Refusal:
    fixes = {
        Column.ISSUER: "give the issuer",
        Column.PATIENT_ID: "give the patient ID in full, with any leading zeros",
        Column.BIRTH_DATE: "add the birth date",
    }
    telling = (fix for c, fix in fixes.items() if len({exam.values[c] for exam in found}) > 1)
    fix = next(telling, "add the study UID")
    return Refusal(Outcome.AMBIGUOUS, f"Several patients fit: {fix}")

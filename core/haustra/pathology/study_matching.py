"""Finding the one study that a row is about."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.batching import batches
from haustra.catalog import patient_ids
from haustra.catalog.patient_identity import fold_id, is_placeholder
from haustra.db.schema import patients, studies
from haustra.pathology.reading import LabRow
from haustra.pathology.types import Column, Outcome, Refusal

_NUMBERS = {Column.STUDY_UID: studies.c.uid, Column.ACCESSION: studies.c.accession}
_KEYS = *_NUMBERS, Column.PATIENT_ID
_NAMES = {
    Column.STUDY_UID: "study UID",
    Column.ACCESSION: "accession number",
    Column.PATIENT_ID: "patient ID",
    Column.ISSUER: "issuer",
    Column.BIRTH_DATE: "birth date",
    Column.DATE: "date",
}
_PATIENTS_AT_ONCE = 5000
_OF_A_SPECIMEN = Column.LESION, Column.SPECIMEN, Column.SEGMENT, Column.HISTOLOGY
_DITTO = re.compile(r"\W*((ditto|same|(same )?as above)\W*)?", re.IGNORECASE)
_STUDIES = (
    sa.select(
        studies.c.id,
        patients.c.id,
        patients.c.name,
        patients.c.held,
        *_NUMBERS.values(),
        *patients.c["identifier", "issuer", "birth_date"],
        studies.c.date,
    )
    .join_from(studies, patients)
    .order_by(studies.c.id)
)


@dataclass(frozen=True)
class CandidateStudy:
    id: int
    patient: int
    patient_name: str
    held: bool
    values: dict[Column, str]


class CandidateStudies:
    """The studies that any of a file's rows could mean, fetched at once."""

    def __init__(self, connection: sa.Connection, rows: Sequence[LabRow]) -> None:
        self._numbered: defaultdict[tuple[Column, str], list[CandidateStudy]] = defaultdict(list)
        for column, field in _NUMBERS.items():
            if numbers := {row.values[column].lstrip("0") for row in rows} - {""}:
                for study in _studies(connection, sa.func.ltrim(field, "0").in_(numbers)):
                    self._numbered[column, _unpadded(study.values[column])].append(study)

        typed = (row.values[Column.PATIENT_ID] for row in rows)
        self._ids = patient_ids.fitting_each(connection, typed)
        keys = {one.patient_key for known in self._ids.values() for one in known}
        self._of_patient: defaultdict[int, list[CandidateStudy]] = defaultdict(list)
        for some in batches(sorted(keys), _PATIENTS_AT_ONCE):
            for study in _studies(connection, patients.c.id.in_(some)):
                self._of_patient[study.patient].append(study)

    def find(self, row: LabRow) -> CandidateStudy | Refusal:
        """All that the row says must agree with the study."""
        given = row.values
        key = self._key(given)
        if key is None:
            reason = "The row needs an accession number, or a patient ID and a date"
            return Refusal(Outcome.UNREADABLE, reason)
        found = self._named(key, given[key])
        if not found:
            return Refusal(Outcome.UNMATCHED, f"No exam has this {_NAMES[key]}")

        for column in Column.PATIENT_ID, Column.ISSUER, Column.BIRTH_DATE:
            if not (found := self._agreeing(found, column, given)):
                return _disagreement(key, column)
        # The study that is meant may be missing here, so a date cannot choose between people.
        if key is Column.PATIENT_ID and len({study.patient for study in found}) > 1:
            return _several_patients(found)
        if key is Column.PATIENT_ID:
            found = [study for study in found if study.values[Column.DATE]]
        for column in Column.DATE, Column.ACCESSION, Column.STUDY_UID:
            if not (found := self._agreeing(found, column, given)):
                return _disagreement(key, column)
        return _only(found, given)

    def strays(
        self, rows: Sequence[LabRow], found: Sequence[CandidateStudy | Refusal]
    ) -> defaultdict[int, list[LabRow]]:
        """By a study's id, the rows that found no study but may be about that one.

        A row without identifiers may continue the one above it, as under merged cells.
        """
        strays = defaultdict(list)
        placed = {study.id for study in found if isinstance(study, CandidateStudy)}
        meant: set[int] = set()
        for row, study in zip(rows, found, strict=True):
            if isinstance(study, CandidateStudy):
                meant = {study.id}
                continue
            if not all(_DITTO.fullmatch(row.values[column]) for column in _KEYS):
                meant = self._possible(row.values) & placed
            if any(row.cells.get(column) for column in _OF_A_SPECIMEN):
                for study_id in meant:
                    strays[study_id].append(row)
        return strays

    def _possible(self, given: dict[Column, str]) -> set[int]:
        """The studies that any one identifier names, since the others may be mistyped."""
        named = {key: self._named(key, given[key]) for key in _KEYS if given[key]}
        of_patient = self._agreeing(named.pop(Column.PATIENT_ID, []), Column.DATE, given)
        return {study.id for candidates in (of_patient, *named.values()) for study in candidates}

    def _key(self, given: dict[Column, str]) -> Column | None:
        """The surest that the archive knows: a tower with no worklist sends no accession."""
        usable = [c for c in _KEYS if given[c] and (c != Column.PATIENT_ID or given[Column.DATE])]
        known = [column for column in usable if self._named(column, given[column])]
        return next(iter(known or usable), None)

    def _named(self, column: Column, value: str) -> list[CandidateStudy]:
        if column is Column.PATIENT_ID:
            real = [one for one in self._meant(value) if not is_placeholder(one.identifier)]
            keys = sorted({one.patient_key for one in real})
            return [study for key in keys for study in self._of_patient[key]]
        alike = self._numbered.get((column, _unpadded(value)), [])
        meant = patient_ids.closest(value, {study.values[column] for study in alike})
        return [study for study in alike if study.values[column] in meant]

    def _meant(self, typed_id: str) -> list[patient_ids.KnownId]:
        return patient_ids.meant(typed_id, self._ids.get(fold_id(typed_id), []))

    def _agreeing(
        self, candidates: list[CandidateStudy], column: Column, given: dict[Column, str]
    ) -> list[CandidateStudy]:
        """What the tower left out contradicts nothing, but a missing issuer is an issuer."""
        if not (value := given[column]):
            return candidates
        if column is Column.ISSUER:
            return [study for study in candidates if fold_id(value) in self._issuers(study, given)]
        named = {study.id for study in self._named(column, value)}
        return [
            study
            for study in candidates
            if study.id in named or study.values[column] in (value, "")
        ]

    def _issuers(self, study: CandidateStudy, given: dict[Column, str]) -> set[str]:
        """Those under which the study's patient has or had the row's ID, or else their own."""
        known = self._meant(given[Column.PATIENT_ID])
        issuers = [one.issuer for one in known if one.patient_key == study.patient]
        return set(map(fold_id, issuers or [study.values[Column.ISSUER]]))


def _studies(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[CandidateStudy]:
    return [
        CandidateStudy(id_, patient, name, held, dict(zip(_NAMES, values, strict=True)))
        for id_, patient, name, held, *values in connection.execute(_STUDIES.where(which))
    ]


def _unpadded(identifier: str) -> str:
    return identifier.lstrip("0") if identifier.isdecimal() else identifier


def _only(found: list[CandidateStudy], given: dict[Column, str]) -> CandidateStudy | Refusal:
    if len({study.patient for study in found}) > 1:
        return _several_patients(found)
    if len(found) > 1:
        reason = f"{len(found)} exams of the patient fit: add the accession number or study UID"
        return Refusal(Outcome.AMBIGUOUS, reason)
    [study] = found
    sure = given[Column.STUDY_UID] or (given[Column.BIRTH_DATE] and study.values[Column.BIRTH_DATE])
    if study.held and not sure:
        reason = "The patient ID is also known with another birth date"
        return Refusal(Outcome.AMBIGUOUS, f"{reason}: add the birth date or the study UID")
    return study


def _disagreement(key: Column, column: Column) -> Refusal:
    reason = f"No exam has both this {_NAMES[key]} and this {_NAMES[column]}"
    if column is Column.ACCESSION:
        reason += ". If that is the lab's own number, name its column as the report"
    return Refusal(Outcome.UNMATCHED, reason)


def _several_patients(found: list[CandidateStudy]) -> Refusal:
    fixes = {
        Column.ISSUER: "give the issuer",
        Column.PATIENT_ID: "give the present patient ID with any leading zeros, or the birth date",
        Column.BIRTH_DATE: "add the birth date",
    }
    telling = (fix for c, fix in fixes.items() if len({study.values[c] for study in found}) > 1)
    fix = next(telling, "add the study UID")
    return Refusal(Outcome.AMBIGUOUS, f"Several patients fit: {fix}")

"""Whom a patient ID means in the audit trail, which outlives patients' records."""

import re
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.audit import audit_log
from haustra.catalog import patient_ids
from haustra.catalog.patient_identity import fold_id
from haustra.db.schema import audit_patients, patients, studies

_LONGEST_ID = 64
"""DICOM's limit."""


@dataclass(frozen=True)
class TrailPatient:
    """A patient who is on file, or of whom the trail keeps only a key and studies."""

    key: int
    exams: set[str]
    """Study Instance UIDs, with those that have been deleted or moved to someone else."""
    on_file: bool = False
    patient_id: str = ""
    issuer: str = ""
    patient_name: str = ""
    birth_date: str = ""


def find(connection: sa.Connection, typed: str, key: int | None) -> list[TrailPatient]:
    """Those whom an ID may mean, or the one with a key. Given both, they must agree."""
    keys = _keys(connection, typed) if typed else set()
    if key is not None:
        keys = keys & {key} if typed else {key}
    found = (_describe(connection, one) for one in sorted(keys))
    return [one for one in found if one.on_file or one.exams]


def _keys(connection: sa.Connection, typed: str) -> set[int]:
    known = [(one.identifier, one.patient_key) for one in patient_ids.fitting(connection, typed)]
    guesses = sorted(_spellings(typed) | {identifier for identifier, _ in known})
    spelling_of = dict(zip(audit_log.patient_digests(connection, guesses), guesses, strict=True))
    fits: sa.ColumnElement[bool] = audit_patients.c.digest.in_(list(spelling_of))
    if folded := fold_id(typed):
        fits |= audit_patients.c.folded_digest.in_(audit_log.patient_digests(connection, [folded]))
    remembered = sa.select(*audit_patients.c["digest", "patient_key"]).where(fits).distinct()
    known += [(spelling_of.get(digest, ""), key) for digest, key in connection.execute(remembered)]
    meant = patient_ids.closest(typed, {spelling for spelling, _ in known})
    return {key for spelling, key in known if spelling in meant}


def _spellings(typed: str) -> set[str]:
    """A hash gives no ID back, so the likely spellings are tried: each case and count of zeros."""
    spellings = {typed}
    for bare in typed, re.sub(r"[\W_]", "", typed):
        for cased in bare, bare.upper(), bare.lower():
            if unpadded := cased.lstrip("0"):
                spellings |= {unpadded.rjust(length, "0") for length in range(_LONGEST_ID + 1)}
    return spellings


def _describe(connection: sa.Connection, key: int) -> TrailPatient:
    present = sa.select(studies.c.uid).filter_by(patient_id=key)
    past = sa.select(audit_patients.c.study_uid).filter_by(patient_key=key)
    study_uids = set(connection.scalars(present.union(past)))
    row = connection.execute(sa.select(patients).filter_by(id=key)).first()
    if row is None:
        return TrailPatient(key, study_uids)
    return TrailPatient(
        key,
        study_uids,
        on_file=True,
        patient_id=row.identifier,
        issuer=row.issuer,
        patient_name=row.name,
        birth_date=row.birth_date,
    )

"""The names that a patient had before a merge or a correction, which objects may still carry."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from haustra.catalog.headers import Patient
from haustra.catalog.patient_identity import fold_name, is_placeholder, resolve_patient
from haustra.db.schema import aliases, instances, patients, rejection_notes, series, studies

_NAME = "issuer", "identifier", "folded_name", "birth_date"


@dataclass(frozen=True)
class Correction:
    patient: Patient
    misfiled: bool
    """The exam came under another person's name, so nothing that it says of the patient holds."""


_MISFILED = sa.exists().where(
    aliases.c.patient_id == patients.c.id, aliases.c.study_uid == studies.c.uid
)
_CORRECTION = (
    sa.select(patients, _MISFILED.label("misfiled"))
    .select_from(instances.join(series).join(studies).join(patients))
    .where(instances.c.sha256 == sa.bindparam("sha256"), patients.c.corrected)
)

_STUDY = sa.bindparam("study_uid", type_=sa.Text)
_HAS_STUDY = sa.or_(
    aliases.c.study_uid == _STUDY,
    sa.exists().where(studies.c.patient_id == patients.c.id, studies.c.uid == _STUDY),
    sa.exists().where(
        rejection_notes.c.patient_id == patients.c.id, rejection_notes.c.study_uid == _STUDY
    ),
)
_BEARERS = (
    sa.select(
        aliases,
        _HAS_STUDY.label("has_study"),
        patients.c.birth_date.label("born"),
        patients.c.folded_name.label("named"),
    )
    .join(patients)
    .where(aliases.c.identifier == sa.bindparam("identifier"))
    .where(aliases.c.issuer == sa.bindparam("issuer"))
    .where((aliases.c.study_uid == "") | (aliases.c.study_uid == _STUDY))
    .order_by(aliases.c.id.desc())
)


def correction_of(connection: sa.Connection, sha256: str) -> Correction | None:
    """Whose object this is, if an admin has said so."""
    row = connection.execute(_CORRECTION, {"sha256": sha256}).first()
    if row is None:
        return None
    patient = Patient(row.issuer, row.identifier, row.name, row.birth_date, row.sex)
    return Correction(patient, row.misfiled)


def remember(
    connection: sa.Connection, patient_key: int, heir_key: int, study_uid: str = ""
) -> None:
    """Let a patient's names, present and past, lead to `heir_key`: all studies, or only one."""
    present = sa.select(*patients.c[_NAME]).where(patients.c.id == patient_key)
    past = sa.select(*aliases.c[_NAME]).filter_by(patient_id=patient_key, study_uid="")
    names = connection.execute(present.union(past) if study_uid else present).mappings()
    rows = [{**name, "patient_id": heir_key, "study_uid": study_uid} for name in names]
    connection.execute(aliases.insert(), rows)


def resolve_renamed(connection: sa.Connection, said: Patient, study_uid: str) -> int:
    """As `resolve_patient`, for an ID that a patient may once have had."""
    return _follow(connection, said, study_uid) or resolve_patient(connection, said, study_uid)


def issuer_of(connection: sa.Connection, patient_key: int, identifier: str) -> str:
    """The issuer under which a patient first had an ID."""
    past = sa.select(aliases.c.issuer).filter_by(patient_id=patient_key, identifier=identifier)
    first = past.order_by(aliases.c.id).limit(1).scalar_subquery()
    either = sa.select(sa.func.coalesce(first, patients.c.issuer)).where(
        patients.c.id == patient_key
    )
    return connection.scalar(either) or ""


def _follow(connection: sa.Connection, said: Patient, study_uid: str) -> int | None:
    """The patient who once had the ID that an object gives, if the object is surely theirs.

    A corrected ID may be someone else's real one, so a new study also needs the birth date or the
    name to agree. In doubt it gets a patient of its own, who can be merged.
    """
    given = {"identifier": said.identifier, "issuer": said.issuer, "study_uid": study_uid}
    bearers = [row for row in connection.execute(_BEARERS, given) if _may_be(said, row)]
    if ours := [row for row in bearers if row.has_study]:
        return int(ours[0].patient_id)
    heirs = {row.patient_id for row in bearers if _is_surely(said, row)}
    if len(heirs) != 1:
        return None
    rivals = sa.select(patients.c.birth_date).where(patients.c.id.not_in(heirs))
    rivals = rivals.filter_by(issuer=said.issuer, identifier=said.identifier)
    if any(_agree(said.birth_date, born) for born in connection.scalars(rivals)):
        return None
    return int(heirs.pop())


def names(connection: sa.Connection, said: Patient, patient_key: int, study_uid: str) -> bool:
    """Whether what an object of this study says of its patient fits one who is on file.

    A PACS often adds the issuer that a tower left out, so a missing one fits any.
    """
    present = sa.select(*patients.c[_NAME]).where(patients.c.id == patient_key)
    past = sa.select(*aliases.c[_NAME]).where(
        aliases.c.patient_id == patient_key, aliases.c.study_uid.in_(["", study_uid])
    )
    return any(
        row.identifier == said.identifier
        and _agree(row.issuer, said.issuer)
        and _agree(row.birth_date, said.birth_date)
        and (row.folded_name == fold_name(said.name) or not is_placeholder(said.identifier))
        for row in connection.execute(present.union(past))
    )


def _may_be(said: Patient, alias: sa.Row[Any]) -> bool:
    if is_placeholder(said.identifier) and fold_name(said.name) != alias.folded_name:
        return False
    return _agree(said.birth_date, alias.birth_date) or said.birth_date == alias.born


def _is_surely(said: Patient, alias: sa.Row[Any]) -> bool:
    if is_placeholder(said.identifier):
        return False
    if said.birth_date and (alias.birth_date or alias.born):
        return said.birth_date in (alias.birth_date, alias.born)
    return fold_name(said.name) in ("", alias.folded_name, alias.named)


def _agree(one: str, other: str) -> bool:
    return one == other or not (one and other)

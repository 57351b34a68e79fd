"""Deciding whose study an object belongs to."""

import re
import unicodedata

import sqlalchemy as sa

from haustra.catalog.headers import Patient
from haustra.db.engine import fill_blanks
from haustra.db.schema import patients, studies

# What staff and devices put in the field when they do not know the ID.
_PLACEHOLDER = re.compile(
    r"|0+|9{4,}|x+|1|123|1234|12345|123456|1234567|12345678|123456789|1234567890|na|none|null|"
    r"noid|noname|(no|new|test)?(patient|pat)(id)?|id|unknown|unk|unidentified|anon|anonymous|"
    r"anonymi[sz]ed|default|emergency|temp|tmp|test|dummy"
)

_SAME_ID = (
    sa.select(patients)
    .filter_by(issuer=sa.bindparam("issuer"), identifier=sa.bindparam("identifier"))
    .order_by(patients.c.id)
)
_SAME_STUDY = _SAME_ID.join(studies).where(studies.c.uid == sa.bindparam("study_uid"))
_SAME_NAME = _SAME_STUDY.where(patients.c.folded_name == sa.bindparam("folded_name"))
_ADD = patients.insert().returning(patients.c.id)


def is_placeholder(identifier: str) -> bool:
    return _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", identifier.casefold())) is not None


def fold_name(name: str) -> str:
    """The form in which names are compared: one case, and no empty trailing components."""
    return "=".join(group.rstrip("^ ") for group in name.casefold().split("=")).rstrip("=")


def fold_id(identifier: str) -> str:
    """How typed IDs and issuers are compared: letters in one case, digits, no leading zeros."""
    plain = unicodedata.normalize("NFKC", identifier).casefold()
    return re.sub(r"[\W_]", "", plain).lstrip("0")


def resolve_patient(connection: sa.Connection, patient: Patient, study_uid: str) -> int:
    """The id of the patient's row, which is added if need be. Needs the catalogue lock.

    A patient is an issuer and an ID. A placeholder ID links nothing beyond its own study, and a
    known ID with another birth date becomes a separate patient, held for review.
    """
    values = vars(patient) | {
        "folded_name": fold_name(patient.name),
        "folded_identifier": fold_id(patient.identifier),
        "folded_issuer": fold_id(patient.issuer),
    }
    given = values | {"study_uid": study_uid}
    same_id, same_exam = _SAME_ID, _SAME_STUDY
    if is_placeholder(patient.identifier):
        same_id = same_exam = _SAME_NAME
    known = connection.execute(same_id, given).all()

    if patient.birth_date:
        unsure = len(known) == 1 and not known[0].birth_date
        fitting = [row for row in known if unsure or row.birth_date == patient.birth_date]
    else:
        # With two people under one ID, only the study can tell which is meant.
        fitting = list(known if len(known) < 2 else connection.execute(same_exam, given))

    if fitting:
        fill_blanks(connection, patients, fitting[0], values)
        return int(fitting[0].id)
    return int(connection.execute(_ADD, values | {"held": bool(known)}).scalar_one())

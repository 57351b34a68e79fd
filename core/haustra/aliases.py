"""The names that a patient had before a merge or a correction, which objects may still carry."""

from dataclasses import dataclass

import sqlalchemy as sa

from haustra.records import Patient
from haustra.schema import aliases, instances, patients, series, studies


@dataclass(frozen=True)
class Correction:
    patient: Patient
    misfiled: bool
    """The exam came under another person's name, so nothing that it says of the patient holds."""


_MISFILED = sa.exists().where(
    aliases.c.patient_id == patients.c.id, aliases.c.study_uid == studies.c.uid
)
_CORRECTION = (
    sa.select(_MISFILED, *patients.c["issuer", "identifier", "name", "birth_date", "sex"])
    .select_from(instances.join(series).join(studies).join(patients))
    .where(instances.c.sha256 == sa.bindparam("sha256"), patients.c.corrected)
)


def correction_of(connection: sa.Connection, sha256: str) -> Correction | None:
    """Whose object this is, if an admin has said so."""
    row = connection.execute(_CORRECTION, {"sha256": sha256}).first()
    return Correction(Patient(*row[1:]), row[0]) if row else None

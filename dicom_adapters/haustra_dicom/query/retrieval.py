"""The stored files that a C-MOVE, C-GET or WADO-RS request names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydicom import Dataset

from haustra.archive import Archive
from haustra.db.schema import instances, patients, series, studies
from haustra.errors import InvalidInputError
from haustra_dicom.query import matching
from haustra_dicom.query.identifier import Keys, read_identifier
from haustra_dicom.query.keys import KEYS, UNIQUE_KEYS, Level, joined
from haustra_dicom.query.matching import Condition

PATIENT_KEYS = ("PatientID", "IssuerOfPatientID", "PatientBirthDate")
"""What tells two patients apart."""

_PIXELS = sa.cast(instances.c.width, sa.Double) * instances.c.height * instances.c.frame_count
_PIXEL_BYTES = sa.func.coalesce(3 * _PIXELS * instances.c.bits / 8, 0)


class AmbiguousError(InvalidInputError):
    """An ID or a UID that stands for more than one patient's images."""


@dataclass(frozen=True)
class StoredFile:
    path: Path
    sha256: str
    sop_class: str
    sop_instance_uid: str
    transfer_syntax: str
    series_uid: str
    study_uid: str
    frame_count: int
    instance_id: int
    study_id: int
    patient_key: int
    corrected: bool
    size: int
    pixel_bytes: float
    """At most, when uncompressed."""


def files_named(
    archive: Archive, sop_class: str, dataset: Dataset, issuer: str = ""
) -> list[StoredFile]:
    """For the identifier of a C-MOVE or C-GET. `issuer` is the caller's, if it has one."""
    identifier = read_identifier(dataset)
    return files_of(archive, identifier.keys, identifier.level(sop_class), issuer)


def files_of(archive: Archive, keys: Keys, level: Level, issuer: str = "") -> list[StoredFile]:
    """By study, series and instance number. Of a study's files with one UID, the first received."""
    wanted = (
        sa.select(
            *instances.c["sha256", "sop_class", "uid", "transfer_syntax"],
            *instances.c["id", "frame_count", "size"],
            series.c.uid.label("series_uid"),
            series.c.study_id,
            studies.c.uid.label("study_uid"),
            studies.c.patient_id,
            patients.c.corrected,
            _PIXEL_BYTES.label("pixel_bytes"),
            patients.c.issuer,
            KEYS[UNIQUE_KEYS[level]].value.label("name"),
        )
        .select_from(joined(Level.IMAGE))
        .where(*_conditions(keys, level))
        .order_by(studies.c.id, series.c.id, instances.c.number.nulls_last(), instances.c.id)
    )
    with archive.database.read() as connection:
        rows: Sequence[sa.Row[*tuple[Any, ...]]] = connection.execute(wanted).all()
    if level is Level.PATIENT and issuer and not _given(keys, "IssuerOfPatientID"):
        # The same ID from another issuer is another person.
        own = [row for row in rows if row.issuer == issuer]
        rows = own or [row for row in rows if not row.issuer]
    owners = defaultdict(set)
    for row in rows:
        owners[row.name].add(row.patient_id)
    if any(len(each) > 1 for each in owners.values()):
        hint = "its issuer" if level is Level.PATIENT else "PatientID"
        raise AmbiguousError(f"Several patients have this {UNIQUE_KEYS[level]}; give {hint}")
    return _first_received([_stored_file(archive, row) for row in rows])


def _stored_file(archive: Archive, row: sa.Row[*tuple[Any, ...]]) -> StoredFile:
    return StoredFile(
        path=archive.files.path(row.sha256),
        sha256=row.sha256,
        sop_class=row.sop_class,
        sop_instance_uid=row.uid,
        transfer_syntax=row.transfer_syntax,
        series_uid=row.series_uid,
        study_uid=row.study_uid,
        frame_count=row.frame_count,
        instance_id=row.id,
        study_id=row.study_id,
        patient_key=row.patient_id,
        corrected=row.corrected,
        size=row.size,
        pixel_bytes=row.pixel_bytes,
    )


def _conditions(keys: Keys, level: Level) -> list[Condition]:
    """Only unique keys count, and they have no wild cards (PS3.4 C.4.2.2.1)."""
    if not _given(keys, UNIQUE_KEYS[level]):
        raise InvalidInputError(f"{UNIQUE_KEYS[level]} must have a value at this level")
    conditions = []
    for keyword in (*PATIENT_KEYS, *UNIQUE_KEYS[1:]):
        if value := _given(keys, keyword):
            column = KEYS[keyword].value
            if keyword in PATIENT_KEYS:
                conditions.append(column == ("" if value == matching.EMPTY else value))
            else:
                conditions.append(matching.uid_list(column, value))
    return conditions


def _given(keys: Keys, keyword: str) -> str:
    value = keys.get(keyword, "")
    blank = not isinstance(value, str) or matching.is_universal(value)
    # A blank ID names nobody, while a blank issuer or birth date can tell patients apart.
    return "" if blank or (keyword, value) == ("PatientID", matching.EMPTY) else str(value)


def _first_received(files: list[StoredFile]) -> list[StoredFile]:
    first: dict[tuple[int, str], StoredFile] = {}
    for file in sorted(files, key=lambda file: file.instance_id):
        first.setdefault((file.study_id, file.sop_instance_uid), file)
    return [file for file in files if first[file.study_id, file.sop_instance_uid] is file]

"""Patients as an admin sees and corrects them."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from haustra.catalog import patient_ids
from haustra.db.engine import Selection
from haustra.db.revisions import require_revision
from haustra.db.schema import patients, studies
from haustra.errors import NotFoundError
from haustra.lifecycle.deletion import files_of

MOST = 100


def _storable(text: str) -> str:
    if "\\" in text or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", text):
        raise ValueError("must not hold a backslash or a control character")
    return text


def _name(text: str) -> str:
    """DICOM's form, also from `Family, Given`."""
    if "^" not in text:
        text = re.sub(r"\s*,\s*", "^", text, count=1)
    groups = text.split("=")
    if len(groups) > 3 or any(len(group) > 64 or group.count("^") > 4 for group in groups):
        raise ValueError("has up to three spellings, each of 64 characters and five parts")
    return _storable(text)


def _day(text: str) -> str:
    """Stricter than a spreadsheet's dates, whose century may be a guess."""
    if not text:
        return text
    try:
        day = date.fromisoformat(re.sub(r"[./]", "-", text))
    except ValueError:
        raise ValueError("must be a date with the year first, such as 1960-05-06") from None
    return day.isoformat().replace("-", "")


def _sex(text: str) -> str:
    if text.upper() not in ("", "F", "M", "O"):
        raise ValueError("must be F, M, O or empty")
    return text.upper()


_Key = Annotated[str, Field(max_length=64), AfterValidator(_storable)]


class Details(BaseModel):
    """Who a patient is. These values go into DICOM headers, so they keep to DICOM's limits."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, hide_input_in_errors=True
    )

    patient_id: _Key = ""
    issuer: _Key = ""
    patient_name: Annotated[str, AfterValidator(_name)] = Field("", examples=["Family^Given"])
    birth_date: Annotated[str, AfterValidator(_day)] = Field("", examples=["1960-05-06"])
    sex: Annotated[str, AfterValidator(_sex)] = ""


@dataclass(frozen=True)
class Person:
    key: int
    """An exam's `patient_key`."""
    patient_id: str
    issuer: str
    patient_name: str
    birth_date: str
    sex: str
    held: bool
    revision: int
    """Rises with each change to the details, and when an admin files an exam here."""
    exams: int
    objects: int
    """The files that go if the patient is deleted, with rejected objects and their notes."""

    def details(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in Details.model_fields}


_STUDY_COUNT = sa.select(sa.func.count()).where(studies.c.patient_id == patients.c.id)
_PEOPLE: Selection = sa.select(
    patients.c.id.label("key"),
    patients.c.identifier.label("patient_id"),
    patients.c.name.label("patient_name"),
    *patients.c["issuer", "birth_date", "sex", "held", "revision"],
    _STUDY_COUNT.label("exams"),
).order_by(patients.c.id)


def find_person(connection: sa.Connection, key: int, revision: int | None = None) -> Person:
    """Given a `revision`, it refuses a patient who has moved on from it."""
    if not (found := _read(connection, patients.c.id == key)):
        raise NotFoundError("There is no such patient")
    require_revision("patient's record", found[0].revision, revision)
    return found[0]


def people_with(connection: sa.Connection, identifier: str) -> list[Person]:
    """The first `MOST` whom a typed ID may mean. Theirs may be spelt otherwise, or be a new one."""
    typed = identifier.strip()[: patient_ids.MAX_LENGTH]
    meant = patient_ids.meant(typed, patient_ids.fitting(connection, typed))
    keys = sorted({one.patient_key for one in meant})
    return _read(connection, patients.c.id.in_(keys[:MOST]))


def held_namesakes(connection: sa.Connection, limit: int, offset: int) -> list[list[Person]]:
    """For each ID that is held for a differing birth date, all who have it. The latest first."""
    held = sa.select(*patients.c["issuer", "identifier"]).where(patients.c.held)
    held = held.group_by(*held.selected_columns).order_by(sa.func.max(patients.c.id).desc())
    return [
        _read(connection, (patients.c.issuer == issuer) & (patients.c.identifier == identifier))
        for issuer, identifier in connection.execute(held.limit(limit).offset(offset)).all()
    ]


def study_uids_of(connection: sa.Connection, key: int) -> list[str]:
    return [*connection.scalars(sa.select(studies.c.uid).filter_by(patient_id=key))]


def count_objects(connection: sa.Connection, key: int, study_uid: str | None = None) -> int:
    counted = sa.select(sa.func.count()).select_from(files_of(key, study_uid).subquery())
    return connection.execute(counted).scalar_one()


def _read(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[Person]:
    rows = connection.execute(_PEOPLE.where(which).limit(MOST)).all()
    return [Person(**row._asdict(), objects=count_objects(connection, row.key)) for row in rows]

"""The frames that a result names, with their patient and study as the catalogue has them now."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from haustra.catalog.lookup import FrameKey
from haustra.db.schema import instances, misfiles, patients, series, studies
from haustra.errors import InvalidInputError, NotFoundError

# Multi-frame True Color Secondary Capture, Video Endoscopic and Video Photographic.
_MULTI_FRAME = {f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("7.4", "77.1.1.1", "77.1.4.1")}
_VALID_UID = re.compile(r"[12](\.(0|[1-9][0-9]*))+")
_LONGEST_ID = 64


@dataclass(frozen=True)
class Filing:
    """A study and its patient."""

    study_id: int
    study_uid: str
    date: str
    time: str
    accession: str
    dicom_study_id: str
    description: str
    referrer: str
    patient_key: int
    patient_id: str
    issuer: str
    patient_name: str
    birth_date: str
    sex: str


@dataclass(frozen=True)
class Source:
    frame: FrameKey
    filing: Filing
    series_uid: str
    uid: str
    sop_class: str
    instance_number: int | None
    sha256: str
    doubt: str
    """Why naming it might name another patient's image. Empty if there is no such reason."""

    @property
    def multi_frame(self) -> bool:
        """Whether its SOP class lets a reference give a frame number."""
        return self.sop_class in _MULTI_FRAME

    @property
    def objection(self) -> str:
        """Why no result may name it. A UID or an ID that was mended would name something else."""
        uids = {"Study": self.filing.study_uid, "Series": self.series_uid, "SOP": self.uid}
        for name, value in uids.items():
            if not _VALID_UID.fullmatch(value):
                return f"The image's {name} Instance UID breaks the standard"
        for name, value in ("ID", self.filing.patient_id), ("issuer", self.filing.issuer):
            if "\\" in value or len(value.encode()) > _LONGEST_ID:
                return f"The patient's {name} is too long for DICOM, or holds a backslash"
        return self.doubt


def _doubt() -> sa.ColumnElement[str]:
    study, part, image = studies.alias(), series.alias(), instances.alias()
    stranger = study.c.patient_id != studies.c.patient_id
    same_image = sa.select(image.c.id).select_from(image.join(part).join(study))
    flagged = sa.exists().where(
        misfiles.c.dismissed_at.is_(None),
        (misfiles.c.first_instance_id == instances.c.id)
        | (misfiles.c.second_instance_id == instances.c.id),
    )
    return sa.case(
        (
            sa.exists().where(study.c.uid == studies.c.uid, stranger),
            "Another patient's exam has the same Study Instance UID",
        ),
        (
            same_image.where(image.c.uid == instances.c.uid, stranger).exists(),
            "Another patient's image has the same SOP Instance UID",
        ),
        (flagged, "The image may be filed under the wrong patient, and awaits review"),
        else_="",
    )


_FILING = (
    studies.c.id.label("study_id"),
    studies.c.uid.label("study_uid"),
    studies.c.identifier.label("dicom_study_id"),
    *studies.c["date", "time", "accession", "description", "referrer"],
    patients.c.id.label("patient_key"),
    patients.c.identifier.label("patient_id"),
    patients.c.name.label("patient_name"),
    *patients.c["issuer", "birth_date", "sex"],
)
_SOURCES = sa.select(
    *instances.c["id", "uid", "sop_class", "number", "sha256"],
    series.c.uid.label("series_uid"),
    _doubt().label("doubt"),
    *_FILING,
).select_from(instances.join(series).join(studies).join(patients))


def read_sources(connection: sa.Connection, frames: Collection[FrameKey]) -> dict[FrameKey, Source]:
    """Those that still exist."""
    wanted = _SOURCES.where(instances.c.id.in_({frame.instance_id for frame in frames}))
    rows = {row.id: row for row in connection.execute(wanted)}
    return {
        frame: _source(frame, rows[frame.instance_id])
        for frame in frames
        if frame.instance_id in rows
    }


def _source(frame: FrameKey, row: sa.Row[*tuple[Any, ...]]) -> Source:
    return Source(
        frame=frame,
        filing=Filing(**{column.name: getattr(row, column.name) for column in _FILING}),
        series_uid=row.series_uid,
        uid=row.uid,
        sop_class=row.sop_class,
        instance_number=row.number,
        sha256=row.sha256,
        doubt=row.doubt,
    )


def fit_source(connection: sa.Connection, frame: FrameKey) -> Source:
    """Raises unless a result may name the frame."""
    if not (source := read_sources(connection, [frame]).get(frame)):
        raise NotFoundError("There is no such instance")
    if source.objection:
        raise InvalidInputError(source.objection)
    return source

"""The frames that a result names, with their patient and exam as the catalogue has them now."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.catalog import FrameKey
from haustra.schema import instances, misfiles, patients, series, studies

# Multi-frame True Color Secondary Capture, Video Endoscopic and Video Photographic.
_MULTI_FRAME = {f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("7.4", "77.1.1.1", "77.1.4.1")}


@dataclass(frozen=True)
class Filing:
    """An exam and its patient."""

    exam_id: int
    study_uid: str
    date: str
    time: str
    accession: str
    study_id: str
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


def _doubt() -> sa.ColumnElement[str]:
    exam, part, image = studies.alias(), series.alias(), instances.alias()
    stranger = exam.c.patient_id != studies.c.patient_id
    same_image = sa.select(image.c.id).select_from(image.join(part).join(exam))
    flagged = sa.exists().where(
        misfiles.c.dismissed_at.is_(None),
        (misfiles.c.first_instance_id == instances.c.id)
        | (misfiles.c.second_instance_id == instances.c.id),
    )
    return sa.case(
        (
            sa.exists().where(exam.c.uid == studies.c.uid, stranger),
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
    *studies.c["id", "uid", "date", "time", "accession", "identifier", "description", "referrer"],
    *patients.c["id", "identifier", "issuer", "name", "birth_date", "sex"],
)
_SOURCES = sa.select(
    instances.c.id,
    series.c.uid,
    *instances.c["uid", "sop_class", "number", "sha256"],
    _doubt(),
    *_FILING,
).select_from(instances.join(series).join(studies).join(patients))


def read_sources(connection: sa.Connection, frames: Collection[FrameKey]) -> dict[FrameKey, Source]:
    """Those that still exist."""
    wanted = _SOURCES.where(instances.c.id.in_({frame.instance_id for frame in frames}))
    rows = {row[0]: row[1:] for row in connection.execute(wanted)}
    return {
        frame: Source(frame, Filing(*row[-len(_FILING) :]), *row[: -len(_FILING)])
        for frame in frames
        if (row := rows.get(frame.instance_id))
    }

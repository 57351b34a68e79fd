"""What a data set says of each frame. Every value of `Facts` and `Mark` may leave the hospital."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from haustra.db.engine import Database
from haustra.db.schema import (
    export_exams,
    export_frames,
    export_marks,
    exports,
    instances,
    project_frames,
)
from haustra.export import allowed_headers
from haustra.export.pseudonyms import Pseudonyms, age

_SIZE = re.compile(r"(?:~|ca?\.? ?|about )?(\d{1,3}(?:[.,]\d)?) ?(mm|cm)\.?", re.I | re.ASCII)
_LARGEST_MM = 200
_known_device = lru_cache(allowed_headers.device)


@dataclass(frozen=True)
class Mark:
    """A lesion on a frame."""

    lesion_id: str
    site_id: str
    segment: str | None
    paris: str | None
    histology: str | None
    size_mm: float | None
    box: tuple[int, int, int, int] | None
    """x, y, width and height in the whole frame's pixels."""


@dataclass(frozen=True)
class Facts:
    frame_id: str
    patient_id: str
    exam_id: str
    split: str
    date: date | None
    age: int | None
    sex: str | None
    position: int
    frame_number: int
    device: str | None
    device_id: str | None
    procedure: str | None


@dataclass(frozen=True)
class Entry:
    facts: Facts
    marks: Sequence[Mark]
    left_out: str | None
    duplicate_of: str | None
    row: int
    """Of `export_frames`. This and the fields after it are the archive's, and do not leave."""
    instance_id: int
    sha256: str
    study_id: int
    device: str
    known: bool
    """Whether the project has exported the frame before."""


def _study_rows(database: Database, export_id: int) -> list[int]:
    """An export's rows of `export_exams`, in an order that tells nothing of their arrival."""
    rows = sa.select(export_exams.c.id).filter_by(export_id=export_id)
    rows = rows.order_by(*export_exams.c["patient", "date", "pseudonym"])
    with database.read() as connection:
        return list(connection.scalars(rows))


def entries(database: Database, export_id: int, names: Pseudonyms) -> Iterator[Entry]:
    """All of a snapshot whose splits are assigned, by patient, date and position."""
    for study_row in _study_rows(database, export_id):
        with database.read() as connection:
            found = of_study(connection, study_row, names)
        yield from found


def of_study(connection: sa.Connection, study_row: int, names: Pseudonyms) -> list[Entry]:
    study = connection.execute(sa.select(export_exams).filter_by(id=study_row)).first()
    if study is None:  # It was deleted, which withdrew the export.
        return []
    ours = export_frames.c.export_id == study.export_id, export_frames.c.study_id == study.study_id
    marks = defaultdict(list)
    marked = sa.select(export_marks).join(export_frames).where(*ours)
    for mark in connection.execute(marked.order_by(export_marks.c.number)):
        marks[mark.frame_id].append(_mark(mark, study.pseudonym, names))
    project = sa.select(exports.c.project_id).filter_by(id=study.export_id).scalar_subquery()
    known = sa.exists().where(
        project_frames.c.project_id == project,
        project_frames.c.pseudonym == export_frames.c.pseudonym,
    )
    frames = sa.select(export_frames, instances.c.sha256, known.label("known"))
    frames = frames.join(instances).where(*ours).order_by(export_frames.c.id)
    return [
        Entry(
            facts=_facts(study, frame, position, names),
            marks=marks[frame.id],
            left_out=frame.left_out,
            duplicate_of=frame.duplicate_of,
            row=frame.id,
            instance_id=frame.instance_id,
            sha256=frame.sha256,
            study_id=frame.study_id,
            device=frame.device,
            known=frame.known,
        )
        for position, frame in enumerate(connection.execute(frames), 1)
    ]


def size_mm(typed: str) -> float | None:
    """A lesion's size, only where all that was typed is one length with its unit."""
    if not (found := _SIZE.fullmatch(typed.strip())):
        return None
    size = round(float(found[1].replace(",", ".")) * (10 if found[2].lower() == "cm" else 1), 1)
    return size if 0 < size <= _LARGEST_MM else None


def _facts(study: Any, frame: Any, position: int, names: Pseudonyms) -> Facts:
    return Facts(
        frame_id=frame.pseudonym,
        patient_id=study.patient,
        exam_id=study.pseudonym,
        split=study.split,
        date=names.shifted(study.date, study.patient),
        age=age(study.birth_date, study.date),
        sex=allowed_headers.sex(study.sex) or None,
        position=position,
        frame_number=frame.number,
        device=str(_known_device(frame.device)) or None,
        device_id=names.name("device", frame.device) if frame.device else None,
        procedure=frame.procedure or None,
    )


def _mark(mark: Any, study: str, names: Pseudonyms) -> Mark:
    return Mark(
        lesion_id=names.name("lesion", study, mark.number),
        site_id=names.name("site", mark.site),
        segment=mark.segment,
        paris=mark.paris,
        histology=mark.histology,
        size_mm=size_mm(mark.size or ""),
        box=(mark.x, mark.y, mark.width, mark.height) if mark.width else None,
    )

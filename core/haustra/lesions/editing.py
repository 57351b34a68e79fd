"""Changing lesions. Each function needs a connection from `Database.write`, and no lock."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from haustra import ledger
from haustra.catalog import InstanceEntry, find_frame
from haustra.errors import InvalidInputError, NotFoundError, StaleError
from haustra.lesions.reading import find_lesion
from haustra.lesions.records import MAX_NUMBER, Findings, Lesion, LesionFrame, Region
from haustra.lesions.terms import Histology
from haustra.records import FrameRef
from haustra.schema import lesion_frames, lesions, patients, studies

_NO_REGION = dict.fromkeys(["x", "y", "width", "height"])


def create_lesion(
    connection: sa.Connection, exam_id: int, findings: Findings, frames: Sequence[LesionFrame] = ()
) -> Lesion:
    _hold_patient(connection, exam_id)
    row = _completed(findings.model_dump(mode="json", include=set(Findings.model_fields))) | {
        "study_id": exam_id,
        "number": _free_number(connection, exam_id, findings.number),
        "revision": 1,
        "site": _new_site(),
    }
    lesion_id = connection.execute(lesions.insert().returning(lesions.c.id), row).scalar_one()
    for shown in frames:
        _mark(connection, exam_id, lesion_id, shown.frame, shown.region)
    return find_lesion(connection, lesion_id)


def update_lesion(
    connection: sa.Connection, lesion_id: int, changes: Findings, revision: int | None = None
) -> Lesion:
    """Set the fields that `changes` was given, unless the lesion has moved on from `revision`."""
    lesion = _held(connection, lesion_id)
    if revision not in (None, lesion.revision):
        raise StaleError("The lesion has changed since it was read: look at it again")
    before = {name: getattr(lesion, name) for name in Findings.model_fields}
    given = changes.model_dump(mode="json", include=changes.model_fields_set & before.keys())
    after = _completed(before | given) | {"number": changes.number or lesion.number}
    if after == before:
        return lesion
    if after["number"] != lesion.number:
        _free_number(connection, lesion.exam_id, after["number"])
    update = lesions.update().where(lesions.c.id == lesion_id)
    connection.execute(update.values(after | {"revision": lesion.revision + 1}))
    return find_lesion(connection, lesion_id)


def delete_lesion(connection: sa.Connection, lesion_id: int) -> None:
    """The others keep their numbers, which are on jars and in reports, and their links."""
    _held(connection, lesion_id)
    connection.execute(lesions.delete().where(lesions.c.id == lesion_id))


def add_frame(
    connection: sa.Connection, lesion_id: int, frame: FrameRef, region: Region | None = None
) -> Lesion:
    """For a frame that the lesion already has, this replaces the region."""
    _mark(connection, _held(connection, lesion_id).exam_id, lesion_id, frame, region)
    return find_lesion(connection, lesion_id)


def remove_frame(connection: sa.Connection, lesion_id: int, frame: FrameRef) -> Lesion:
    _held(connection, lesion_id)
    mark = {"lesion_id": lesion_id, "instance_id": find_frame(connection, frame).id}
    connection.execute(lesion_frames.delete().filter_by(**mark, number=frame.number))
    return find_lesion(connection, lesion_id)


def link(connection: sa.Connection, lesion_id: int, other_id: int) -> Lesion:
    """Record that two lesions, and all that are linked to either, are one site."""
    exams = [find_lesion(connection, one).exam_id for one in (lesion_id, other_id)]
    if len(set(connection.scalars(_patient_of(*exams)))) > 1:
        raise InvalidInputError("Only lesions of one patient can be linked")
    if exams[0] == exams[1]:
        raise InvalidInputError("Only lesions of different exams can be linked")
    pair = _held(connection, lesion_id), find_lesion(connection, other_id)
    members = {one.id: one.exam_id for one in pair}
    members |= {one.id: one.exam_id for each in pair for one in each.linked}
    if len(set(members.values())) < len(members):
        raise InvalidInputError(
            "This would link two lesions of one exam, through their other links: unlink one first"
        )
    connection.execute(lesions.update().where(lesions.c.id.in_(members)).values(site=_new_site()))
    return find_lesion(connection, lesion_id)


def unlink(connection: sa.Connection, lesion_id: int) -> Lesion:
    """Take a lesion out of its links. The others stay linked with each other."""
    _held(connection, lesion_id)
    connection.execute(lesions.update().where(lesions.c.id == lesion_id).values(site=_new_site()))
    return find_lesion(connection, lesion_id)


def _patient_of(*exam_ids: int) -> sa.Select[int]:
    return sa.select(studies.c.patient_id).where(studies.c.id.in_(exam_ids))


def _hold_patient(connection: sa.Connection, exam_id: int) -> None:
    """Numbers and links reach no further than a patient, so changes queue on that row."""
    patient = sa.select(patients.c.id).where(patients.c.id.in_(_patient_of(exam_id)))
    if connection.scalar(patient.with_for_update(key_share=True)) is None:
        raise NotFoundError("There is no such exam")


def _held(connection: sa.Connection, lesion_id: int) -> Lesion:
    """The lesion, which no one else can change until the transaction ends."""
    if exam_id := connection.scalar(sa.select(lesions.c.study_id).filter_by(id=lesion_id)):
        _hold_patient(connection, exam_id)
    return find_lesion(connection, lesion_id)


def _new_site() -> str:
    return uuid.uuid4().hex


def _completed(findings: dict[str, Any]) -> dict[str, Any]:
    uncategorised = findings["histology_text"] and not findings["histology"]
    return findings | {"histology": Histology.OTHER.value} if uncategorised else findings


def _free_number(connection: sa.Connection, exam_id: int, wanted: int | None) -> int:
    taken = connection.scalars(sa.select(lesions.c.number).filter_by(study_id=exam_id)).all()
    number = wanted or max(taken, default=0) + 1
    if number in taken:
        raise InvalidInputError(f"number: the exam already has a lesion {number}")
    if number > MAX_NUMBER:
        raise InvalidInputError(f"number: give a free one, up to {MAX_NUMBER}")
    return number


def _mark(
    connection: sa.Connection, exam_id: int, lesion_id: int, frame: FrameRef, region: Region | None
) -> None:
    instance = find_frame(connection, frame)
    if instance.exam_id != exam_id:
        raise InvalidInputError(
            "The frame is from another exam: link a lesion of that exam instead"
        )
    if region:
        _check_region(region, instance)
    mark = {"lesion_id": lesion_id, "instance_id": instance.id, "number": frame.number}
    box = asdict(region) if region else _NO_REGION
    if not connection.execute(lesion_frames.update().filter_by(**mark).values(box)).rowcount:
        connection.execute(lesion_frames.insert(), mark | box)
        ledger.queue_frame(connection, instance.id, frame.number)


def _check_region(region: Region, instance: InstanceEntry) -> None:
    width, height = instance.width or 0, instance.height or 0
    across = 0 <= region.x < region.x + region.width <= width
    if not (across and 0 <= region.y < region.y + region.height <= height):
        raise InvalidInputError(f"region: must lie within the frame's {width} × {height} pixels")

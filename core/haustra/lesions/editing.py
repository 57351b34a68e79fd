"""Changing lesions. Each function needs a connection from `Database.write`, and no lock.

Given a `revision`, each refuses to change a lesion that has moved on from it.
"""

import uuid
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import InstanceEntry, find_frame
from haustra.db.revisions import require_revision
from haustra.db.schema import lesion_frames, lesions, patients, studies
from haustra.errors import InvalidInputError, NotFoundError
from haustra.jobs import job_queue
from haustra.lesions.reading import find_lesion
from haustra.lesions.terms import Histology
from haustra.lesions.types import MAX_NUMBER, Findings, Lesion, LesionFrame, Region

_NO_REGION = dict.fromkeys(["x", "y", "width", "height"])


def create_lesion(
    connection: sa.Connection, study_id: int, findings: Findings, frames: Sequence[LesionFrame] = ()
) -> Lesion:
    _hold_patient(connection, study_id)
    row = _completed(findings.model_dump(mode="json", include=set(Findings.model_fields))) | {
        "study_id": study_id,
        "number": _free_number(connection, study_id, findings.number),
        "site": _new_site(),
    }
    lesion_id = connection.execute(lesions.insert().returning(lesions.c.id), row).scalar_one()
    for shown in frames:
        _mark(connection, study_id, lesion_id, shown.frame, shown.region)
    return find_lesion(connection, lesion_id)


def update_lesion(
    connection: sa.Connection, lesion_id: int, changes: Findings, revision: int | None = None
) -> Lesion:
    """Set the fields that `changes` was given."""
    lesion = _held(connection, lesion_id, revision)
    before = {name: getattr(lesion, name) for name in Findings.model_fields}
    given = changes.model_dump(mode="json", include=changes.model_fields_set & before.keys())
    after = _completed(before | given) | {"number": changes.number or lesion.number}
    if after == before:
        return lesion
    if after["number"] != lesion.number:
        _free_number(connection, lesion.exam_id, after["number"])
    connection.execute(lesions.update().where(lesions.c.id == lesion_id).values(after))
    return find_lesion(connection, lesion_id)


def delete_lesion(connection: sa.Connection, lesion_id: int, revision: int | None = None) -> None:
    """The others keep their numbers, which are on jars and in reports, and their links."""
    _held(connection, lesion_id, revision)
    connection.execute(lesions.delete().where(lesions.c.id == lesion_id))


def add_frame(
    connection: sa.Connection,
    lesion_id: int,
    frame: FrameRef,
    region: Region | None = None,
    revision: int | None = None,
) -> Lesion:
    """For a frame that the lesion already has, this replaces the region."""
    lesion = _held(connection, lesion_id, revision)
    _mark(connection, lesion.exam_id, lesion_id, frame, region)
    return _after_marking(connection, lesion)


def remove_frame(
    connection: sa.Connection, lesion_id: int, frame: FrameRef, revision: int | None = None
) -> Lesion:
    lesion = _held(connection, lesion_id, revision)
    mark = {"lesion_id": lesion_id, "instance_id": find_frame(connection, frame).id}
    connection.execute(lesion_frames.delete().filter_by(**mark, number=frame.number))
    return _after_marking(connection, lesion)


def link(
    connection: sa.Connection, lesion_id: int, other_id: int, revision: int | None = None
) -> Lesion:
    """Record that two lesions, and all that are linked to either, are one site."""
    study_ids = [find_lesion(connection, one).exam_id for one in (lesion_id, other_id)]
    if len(set(connection.scalars(_patient_of(*study_ids)))) > 1:
        raise InvalidInputError("Only lesions of one patient can be linked")
    if study_ids[0] == study_ids[1]:
        raise InvalidInputError("Only lesions of different exams can be linked")
    pair = _held(connection, lesion_id, revision), find_lesion(connection, other_id)
    if other_id in [one.id for one in pair[0].linked]:
        return pair[0]
    members = {one.id: one.exam_id for one in pair}
    members |= {one.id: one.exam_id for each in pair for one in each.linked}
    if len(set(members.values())) < len(members):
        raise InvalidInputError(
            "This would link two lesions of one exam, through their other links: unlink one first"
        )
    connection.execute(lesions.update().where(lesions.c.id.in_(members)).values(site=_new_site()))
    return find_lesion(connection, lesion_id)


def unlink(connection: sa.Connection, lesion_id: int, revision: int | None = None) -> Lesion:
    """Take a lesion out of its links. The others stay linked with each other."""
    _held(connection, lesion_id, revision)
    connection.execute(lesions.update().where(lesions.c.id == lesion_id).values(site=_new_site()))
    return find_lesion(connection, lesion_id)


def _patient_of(*study_ids: int) -> sa.Select[int]:
    return sa.select(studies.c.patient_id).where(studies.c.id.in_(study_ids))


def _hold_patient(connection: sa.Connection, study_id: int) -> None:
    """Numbers and links reach no further than a patient, so changes queue on that row."""
    patient = sa.select(patients.c.id).where(patients.c.id.in_(_patient_of(study_id)))
    if connection.scalar(patient.with_for_update(key_share=True)) is None:
        raise NotFoundError("There is no such exam")


def _held(connection: sa.Connection, lesion_id: int, revision: int | None) -> Lesion:
    """The lesion, which no one else can change until the transaction ends."""
    if study_id := connection.scalar(sa.select(lesions.c.study_id).filter_by(id=lesion_id)):
        _hold_patient(connection, study_id)
    lesion = find_lesion(connection, lesion_id)
    require_revision("lesion", lesion.revision, revision)
    return lesion


def _after_marking(connection: sa.Connection, before: Lesion) -> Lesion:
    """Frames are in a table of their own, so a change to them must raise the revision by hand."""
    if find_lesion(connection, before.id).frames != before.frames:
        row = lesions.update().where(lesions.c.id == before.id)
        connection.execute(row.values(revision=before.revision + 1))
    return find_lesion(connection, before.id)


def _new_site() -> str:
    return uuid.uuid4().hex


def _completed(findings: dict[str, Any]) -> dict[str, Any]:
    uncategorised = findings["histology_text"] and not findings["histology"]
    return findings | {"histology": Histology.OTHER.value} if uncategorised else findings


def _free_number(connection: sa.Connection, study_id: int, wanted: int | None) -> int:
    taken = connection.scalars(sa.select(lesions.c.number).filter_by(study_id=study_id)).all()
    number = wanted or max(taken, default=0) + 1
    if number in taken:
        raise InvalidInputError(f"number: the exam already has a lesion {number}")
    if number > MAX_NUMBER:
        raise InvalidInputError(f"number: give a free one, up to {MAX_NUMBER}")
    return number


def _mark(
    connection: sa.Connection, study_id: int, lesion_id: int, frame: FrameRef, region: Region | None
) -> None:
    instance = find_frame(connection, frame)
    if instance.exam_id != study_id:
        raise InvalidInputError(
            "The frame is from another exam: link a lesion of that exam instead"
        )
    if region:
        _check_region(region, instance)
    mark = {"lesion_id": lesion_id, "instance_id": instance.id, "number": frame.number}
    box = asdict(region) if region else _NO_REGION
    if not connection.execute(lesion_frames.update().filter_by(**mark).values(box)).rowcount:
        connection.execute(lesion_frames.insert(), mark | box)
        job_queue.queue_frame(connection, instance.id, frame.number)


def _check_region(region: Region, instance: InstanceEntry) -> None:
    width, height = instance.width or 0, instance.height or 0
    across = 0 <= region.x < region.x + region.width <= width
    if not (across and 0 <= region.y < region.y + region.height <= height):
        raise InvalidInputError(f"region: must lie within the frame's {width} × {height} pixels")

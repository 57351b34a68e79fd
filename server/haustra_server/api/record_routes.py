"""Deleting, merging and correcting, for admins. Each change records its own event."""

from functools import partial
from typing import Annotated

from flask import Response
from pydantic import BaseModel, Field, RootModel

from haustra.accounts import Role
from haustra.audit.audit_log import Action
from haustra.catalog import lookup, viewer_queries
from haustra.lifecycle import corrections, deletion, patient_details, uid_conflicts
from haustra.lifecycle.deletion import Deleted
from haustra.lifecycle.iocm import managing
from haustra.lifecycle.iocm.managing import NoteEntry
from haustra.lifecycle.patient_details import Details, Person
from haustra_dicom.objects.undo_rejection import undo_note
from haustra_server.api.common import (
    InstancePath,
    Page,
    Paging,
    Revision,
    Strict,
    api_blueprint,
    as_json,
)
from haustra_server.web.access import allow
from haustra_server.web.auditing import recorded_as, shown, unrecorded
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("records")

Key = Annotated[int, Field(ge=0, lt=1 << 63)]


class Patient(RootModel[Person]):
    pass


class Patients(BaseModel):
    items: list[Person] = Field(description="Those who have exactly this ID.")
    similar: list[Person] = Field(description="Those who had it, or have it in another spelling.")


class Deletion(RootModel[Deleted]):
    pass


class Note(RootModel[NoteEntry]):
    pass


class Notes(Page[NoteEntry]):
    pass


class PatientPath(BaseModel):
    key: Key = Field(description="An exam's `patient_key`.")


class ExamPath(BaseModel):
    exam_id: Key = Field(description="An exam's `id`.")


class NotePath(BaseModel):
    id: Key


class Lookup(Strict):
    patient_id: str = Field(max_length=256, description="From any issuer.")


class Agreed(Strict):
    objects: int | None = Field(None, description="With any other number, nothing is deleted.")


class AgreedPatient(Revision, Agreed):
    pass


class Correction(Revision, Details):
    pass


class Copy(Strict):
    sha256: str = Field(min_length=1, description="Which of the objects with this UID.")


class Merge(Revision, Strict):
    into: Key = Field(description="The key of the patient who stays.")
    into_revision: int | None = Field(None, description="Answers 409 if theirs is another.")


class Move(Strict):
    to: Key | Details = Field(description="A patient's key, or one who is not yet on file.")
    to_revision: int | None = Field(None, description="Answers 409 if theirs is another.")


@blueprint.get("/patients", responses={200: Patients})
@allow(Role.ADMIN)
def find_patients(query: Lookup) -> Response:
    """Find patients by their ID"""
    with archive().database.read() as connection:
        found = patient_details.people_with(connection, query.patient_id)
        shown([viewer_queries.studies_of_patient(connection, one.key) for one in found])
    exact = [one for one in found if one.patient_id == query.patient_id.strip()]
    return as_json(Patients(items=exact, similar=[one for one in found if one not in exact]))


@blueprint.get("/patients/<int:key>", responses={200: Patient})
@allow(Role.ADMIN)
def patient(path: PatientPath) -> Response:
    """Describe a patient"""
    return _patient(path.key)


@blueprint.patch("/patients/<int:key>", responses={200: Patient})
@allow(Role.ADMIN)
@recorded_as(Action.VIEW)
def correct(path: PatientPath, body: Correction) -> Response:
    """Correct the fields that are given"""
    corrections.correct_patient(archive().database, principal(), path.key, body, body.revision)
    return _patient(path.key)


@blueprint.post("/patients/<int:key>/merge", responses={200: Patient})
@allow(Role.ADMIN)
@unrecorded
def merge(path: PatientPath, body: Merge) -> Response:
    """Give all of a patient's exams to another"""
    corrections.merge_patients(
        archive().database, principal(), path.key, body.into, body.revision, body.into_revision
    )
    return _patient(body.into)


@blueprint.post("/patients/<int:key>/keep-apart", responses={200: Patient})
@allow(Role.ADMIN)
@unrecorded
def keep_apart(path: PatientPath) -> Response:
    """End the hold on an ID: those who share it are different people"""
    corrections.keep_apart(archive().database, principal(), path.key)
    return _patient(path.key)


@blueprint.delete("/patients/<int:key>", responses={200: Deletion})
@allow(Role.ADMIN)
@unrecorded
def delete_patient(path: PatientPath, query: AgreedPatient) -> Response:
    """Delete all that is held of a patient, for good"""
    deleted = deletion.delete_patient(
        archive(), principal(), path.key, query.objects, query.revision
    )
    return as_json(Deletion(deleted))


@blueprint.delete("/exams/<int:exam_id>", responses={200: Deletion})
@allow(Role.ADMIN)
@unrecorded
def delete_exam(path: ExamPath, query: Agreed) -> Response:
    """Delete an exam, for good"""
    deleted = deletion.delete_study(archive(), principal(), path.exam_id, query.objects)
    return as_json(Deletion(deleted))


@blueprint.post("/exams/<int:exam_id>/move", responses={200: Patient})
@allow(Role.ADMIN)
@recorded_as(Action.VIEW)
def move_exam(path: ExamPath, body: Move) -> Response:
    """File an exam under another patient"""
    heir = corrections.move_study(
        archive().database, principal(), path.exam_id, body.to, body.to_revision
    )
    return _patient(heir)


@blueprint.post("/instances/<uid>/keep", responses={204: None})
@allow(Role.ADMIN)
@unrecorded
def keep_both(path: InstancePath, query: Copy) -> Response:
    """Settle a UID conflict by keeping the later object too"""
    uid_conflicts.keep_both(archive().database, principal(), _instance_id(path, query))
    return Response(status=204)


@blueprint.delete("/instances/<uid>", responses={200: Deletion})
@allow(Role.ADMIN)
@unrecorded
def discard(path: InstancePath, query: Copy) -> Response:
    """Settle a UID conflict by deleting one of its objects"""
    return as_json(
        Deletion(uid_conflicts.discard(archive(), principal(), _instance_id(path, query)))
    )


@blueprint.get("/rejection-notes", responses={200: Notes})
@allow(Role.ADMIN)
def notes(query: Paging) -> Response:
    """List rejection notes, newest first"""
    with archive().database.read() as connection:
        return as_json(Notes.of(query, partial(managing.list_notes, connection)))


@blueprint.post("/rejection-notes/<int:id>/undo", responses={200: Note})
@allow(Role.ADMIN)
@unrecorded
def undo(path: NotePath) -> Response:
    """Bring back the objects that a note withholds"""
    undo_note(archive(), principal(), path.id)
    with archive().database.read() as connection:
        return as_json(Note(managing.find_note(connection, path.id)))


@blueprint.delete("/rejection-notes/<int:id>/objects", responses={200: Deletion})
@allow(Role.ADMIN)
@unrecorded
def erase(path: NotePath, query: Agreed) -> Response:
    """Delete the objects that a note withholds, for good"""
    return as_json(
        Deletion(managing.erase_withheld(archive(), principal(), path.id, query.objects))
    )


def _patient(key: int) -> Response:
    with archive().database.read() as connection:
        shown(viewer_queries.studies_of_patient(connection, key))
        return as_json(Patient(patient_details.find_person(connection, key)))


def _instance_id(path: InstancePath, query: Copy) -> int:
    with archive().database.read() as connection:
        return lookup.find_instance(connection, path.uid, query.sha256).id

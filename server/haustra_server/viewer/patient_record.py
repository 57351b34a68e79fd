"""A patient's record, where an admin corrects, merges, moves and deletes."""

from collections.abc import Callable

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from werkzeug.exceptions import BadRequest

from haustra.accounts import Role
from haustra.catalog import lookup, viewer_queries
from haustra.errors import InvalidInputError, StaleError, explain
from haustra.lifecycle import corrections, deletion, patient_details
from haustra.lifecycle.deletion import Deleted
from haustra.lifecycle.patient_details import Details
from haustra_server.web.access import allow
from haustra_server.web.auditing import shown, unrecorded
from haustra_server.web.context import archive, principal

blueprint = Blueprint("record_pages", __name__, url_prefix="/patients")


@blueprint.get("/<id:key>")
@allow(Role.ADMIN)
def show(key: int, error: object = None) -> str:
    """`other` is an ID and `with` a key, of the patients to merge with or to move an exam to."""
    other, chosen = request.args.get("other", "").strip(), request.args.get("with", type=int)
    with archive().database.read() as connection:
        person, exams = (
            patient_details.find_person(connection, key),
            viewer_queries.studies_of_patient(connection, key),
        )
        counts = [
            patient_details.count_objects(connection, key, one.study_instance_uid) for one in exams
        ]
        found = patient_details.people_with(connection, other) if other else []
        found += [patient_details.find_person(connection, chosen)] if chosen else []
        shown([viewer_queries.studies_of_patient(connection, one.key) for one in found])
    return render_template(
        "record.html",
        person=person,
        exams=[*zip(exams, counts, strict=True)],
        other=other,
        others=[one for one in found if one.key != key],
        error=error,
        stale=isinstance(error, StaleError),
    )


@blueprint.post("/<id:key>")
@allow(Role.ADMIN)
@unrecorded
def correct(key: int) -> ResponseReturnValue:
    def change() -> int:
        with archive().database.read() as connection:
            old = patient_details.find_person(connection, key).details()
        # What came from a device need not meet the limits on what is typed here.
        typed = {name: value for name, value in _typed().items() if value != old[name]}
        corrections.correct_patient(
            archive().database, principal(), key, Details(**typed), _revision()
        )
        return key

    return _attempt(key, change, "The details were saved.")


@blueprint.post("/<id:key>/merge/<id:into>")
@allow(Role.ADMIN)
@unrecorded
def merge(key: int, into: int) -> ResponseReturnValue:
    def change() -> int:
        corrections.merge_patients(
            archive().database, principal(), key, into, _revision(), _revision("other_revision")
        )
        return into

    return _attempt(key, change, "The two records are now this one.")


@blueprint.post("/<id:key>/move")
@blueprint.post("/<id:key>/move/<id:to>")
@allow(Role.ADMIN)
@unrecorded
def move(key: int, to: int | None = None) -> ResponseReturnValue:
    def change() -> int:
        study_id = _own_exam(key, _number("exam"))
        heir = to or Details(**_typed())
        return corrections.move_study(
            archive().database, principal(), study_id, heir, _revision("other_revision")
        )

    return _attempt(key, change, "The exam is now filed under this patient.")


@blueprint.post("/<id:key>/delete")
@blueprint.post("/<id:key>/exams/<id:exam_id>/delete")
@allow(Role.ADMIN)
@unrecorded
def delete(key: int, exam_id: int | None = None) -> ResponseReturnValue:
    agreed = _number("objects")
    try:
        if exam_id is None:
            deleted = deletion.delete_patient(archive(), principal(), key, agreed, _revision())
        else:
            deleted = deletion.delete_study(archive(), principal(), _own_exam(key, exam_id), agreed)
    except StaleError as error:
        return _refused(key, error)
    flash(said_of(deleted), "records")
    with archive().database.read() as connection:
        remains = patient_details.study_uids_of(connection, key)
    return redirect(url_for(".show", key=key) if remains else url_for("review.show"), 303)


def said_of(deleted: Deleted) -> str:
    said = f"Deleted {deleted.objects} object{'' if deleted.objects == 1 else 's'}."
    return said if deleted.cleared else f"{said} The last traces will be cleared within minutes."


def _number(name: str) -> int:
    if (number := request.form.get(name, type=int)) is None:
        raise BadRequest(f"{name}: give a number")
    return number


def _revision(name: str = "revision") -> int | None:
    return request.form.get(name, type=int)


def _typed() -> dict[str, str]:
    return {name: request.form[name] for name in Details.model_fields if name in request.form}


def _own_exam(key: int, study_id: int) -> int:
    with archive().database.read() as connection:
        if lookup.find_study(connection, study_id).patient_key != key:
            raise StaleError("The exam has been moved to another patient. Nothing was changed")
    return study_id


def _attempt(key: int, change: Callable[[], int], done: str) -> ResponseReturnValue:
    """`change` returns the patient to show next."""
    try:
        following = change()
    except ValidationError as error:
        return _refused(key, explain(error))
    except InvalidInputError as error:
        return _refused(key, error)
    flash(done, "records")
    return redirect(url_for(".show", key=following), 303)


def _refused(key: int, error: object) -> ResponseReturnValue:
    return show(key, error), 400

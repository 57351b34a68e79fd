"""Merging and correcting patients, and moving a misfiled study. Stored files never change."""

import sqlalchemy as sa

from haustra import export, lesions
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog import change_log, patient_aliases
from haustra.catalog.patient_identity import fold_id, fold_name, is_placeholder
from haustra.db import schema
from haustra.db.engine import Database, Now, fill_blanks
from haustra.db.revisions import require_revision
from haustra.db.schema import instances, misfiles, patients, rejection_notes, series, studies
from haustra.errors import InvalidInputError, NotFoundError
from haustra.lifecycle.deletion import drop_if_empty, instances_of, rearranging, release_first
from haustra.lifecycle.iocm.applying import apply_notes
from haustra.lifecycle.patient_details import Details, find_person, study_uids_of

_FETCHES_PRIORS = schema.errands.c.kind == "priors"


def correct_patient(
    database: Database, who: Actor, patient_key: int, details: Details, revision: int | None = None
) -> None:
    """Set the fields that `details` was given."""
    with rearranging(database) as connection:
        old = find_person(connection, patient_key, revision).details()
        new = old | details.model_dump(include=set(old), exclude_unset=True)
        if not (changed := [name for name in old if old[name] != new[name]]):
            return
        if {"patient_id", "issuer", "birth_date"} & {*changed}:
            _require_free(
                connection, new, patient_key, namesakes=not {"patient_id", "issuer"} & {*changed}
            )
            _ask_again_for_priors(connection, studies.c.patient_id == patient_key)
        audit_log.record_in(
            connection,
            who,
            Action.CORRECT,
            study_uids_of(connection, patient_key),
            ", ".join(changed),
        )
        export.withdraw(connection, patient_keys=[patient_key])
        export.before_renaming(connection, patient_key)
        patient_aliases.remember(connection, patient_key, patient_key)
        connection.execute(patients.update().filter_by(id=patient_key).values(_row(new)))
        for name in old, new:
            release_first(connection, name["issuer"], name["patient_id"])


def merge_patients(
    database: Database,
    who: Actor,
    patient_key: int,
    into: int,
    revision: int | None = None,
    into_revision: int | None = None,
) -> None:
    """Give all of one patient's studies to another, whose details stand."""
    if patient_key == into:
        raise InvalidInputError("A patient cannot be merged with themselves")
    with rearranging(database) as connection:
        old = find_person(connection, patient_key, revision)
        heir = find_person(connection, into, into_revision)
        if is_placeholder(heir.patient_id) and not is_placeholder(old.patient_id):
            raise InvalidInputError(
                "The surviving record has no real ID. Merge in the other direction"
            )
        study_uids = [*study_uids_of(connection, patient_key), *study_uids_of(connection, into)]
        audit_log.record_in(connection, who, Action.MERGE, study_uids, f"{old.exams} exams moved")
        # Two people in an export, perhaps on either side of its split, have turned out to be one.
        export.withdraw(connection, patient_keys=[patient_key, into])
        export.before_renaming(connection, patient_key, into)
        patient_aliases.remember(connection, patient_key, into)
        for table in schema.aliases, rejection_notes:
            _repoint(connection, table.c.patient_id, patient_key, into)
        for study_id in connection.scalars(
            sa.select(studies.c.id).filter_by(patient_id=patient_key)
        ).all():
            _refile(connection, study_id, into)
        row = connection.execute(sa.select(patients).filter_by(id=into)).one()
        without_id = old.details() | {"issuer": "", "patient_id": ""}
        fill_blanks(connection, patients, row, _row(without_id))
        drop_if_empty(connection, patient_key)
        apply_notes(connection, into)


def move_study(
    database: Database, who: Actor, study_id: int, to: int | Details, to_revision: int | None = None
) -> int:
    """File a study under another patient, or one who is not yet on file. Returns that patient."""
    with rearranging(database) as connection:
        study = connection.execute(sa.select(studies).filter_by(id=study_id)).first()
        if not study:
            raise NotFoundError("There is no such exam")
        if isinstance(to, Details):
            heir = _add(connection, to)
        else:
            heir = find_person(connection, to, to_revision).key
        if heir == study.patient_id:
            raise InvalidInputError("The exam is already filed under this patient")
        audit_log.record_in(
            connection, who, Action.CORRECT, [study.uid], "moved to another patient"
        )
        export.withdraw(connection, study_ids=[study_id])
        for table in schema.aliases, rejection_notes:
            _repoint(connection, table.c.patient_id, study.patient_id, heir, study_uid=study.uid)
        patient_aliases.remember(connection, study.patient_id, heir, study.uid)
        for lesion in lesions.lesions_of_study(connection, study_id):
            lesions.unlink(connection, lesion.id)
        # What waits to go to a peer was asked for in the name of the wrong patient.
        connection.execute(
            schema.errands.delete().filter_by(study_id=study_id).where(~_FETCHES_PRIORS)
        )
        _refile(connection, study_id, heir)
        drop_if_empty(connection, study.patient_id)
        apply_notes(connection, heir)
        return heir


def keep_apart(database: Database, who: Actor, patient_key: int, newest: int | None = None) -> None:
    """End the hold on a patient's ID: those who share it are different people.

    `newest` is the highest key among those whom the admin saw. It serves as the group's revision.
    """
    with rearranging(database) as connection:
        person = find_person(connection, patient_key)
        same_id = {"issuer": person.issuer, "identifier": person.patient_id}
        highest = sa.select(sa.func.max(patients.c.id)).filter_by(**same_id)
        current = connection.execute(highest).scalar_one()
        require_revision("list of patients with this ID", current, newest)
        audit_log.record_in(
            connection,
            who,
            Action.EDIT,
            study_uids_of(connection, patient_key),
            "namesakes kept apart",
        )
        connection.execute(patients.update().filter_by(**same_id).values(held=False))


def _row(details: dict[str, str]) -> dict[str, object]:
    return {name: details[name] for name in ("issuer", "birth_date", "sex")} | {
        "identifier": details["patient_id"],
        "folded_identifier": fold_id(details["patient_id"]),
        "folded_issuer": fold_id(details["issuer"]),
        "name": details["patient_name"],
        "folded_name": fold_name(details["patient_name"]),
        "corrected": True,
    }


def _require_free(
    connection: sa.Connection, details: dict[str, str], patient_key: int, *, namesakes: bool
) -> None:
    """With `namesakes`, those who share the ID may go on doing so, if born on other days."""
    if is_placeholder(details["patient_id"]):
        if not namesakes:
            raise InvalidInputError("patient_id: give a real ID, not a blank or a placeholder")
        return
    others = sa.select(patients.c.birth_date).where(patients.c.id != patient_key)
    others = others.filter_by(issuer=details["issuer"], identifier=details["patient_id"])
    births = connection.scalars(others).all()
    is_taken = details["birth_date"] in births if namesakes else bool(births)
    if is_taken:
        raise InvalidInputError(
            "A patient with this ID is already on file. Merge the two, or move the exam"
        )


def _add(connection: sa.Connection, details: Details) -> int:
    _require_free(connection, details.model_dump(), 0, namesakes=False)
    insert = patients.insert().values(held=False).returning(patients.c.id)
    return int(connection.execute(insert, _row(details.model_dump())).scalar_one())


def _refile(connection: sa.Connection, study_id: int, heir: int) -> None:
    connection.execute(patients.update().filter_by(id=heir).values(corrected=True))
    _ask_again_for_priors(connection, studies.c.id == study_id)
    moving = instances_of(studies.c.id == study_id)
    change_log.record_instances(connection, moving)
    theirs = instances_of(studies.c.patient_id == heir)
    a, b = misfiles.c["first_instance_id", "second_instance_id"]
    settled = (a.in_(moving) & b.in_(theirs)) | (a.in_(theirs) & b.in_(moving))
    connection.execute(misfiles.delete().where(settled))

    uid = connection.scalar(sa.select(studies.c.uid).filter_by(id=study_id))
    if twin := connection.scalar(sa.select(studies.c.id).filter_by(patient_id=heir, uid=uid)):
        _unite(connection, study_id, twin)
    else:
        connection.execute(studies.update().filter_by(id=study_id).values(patient_id=heir))


def _ask_again_for_priors(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """The PACS was asked under an ID that is no longer that of these studies' patient."""
    theirs = schema.errands.c.study_id.in_(sa.select(studies.c.id).where(which))
    asked = schema.errands.update().where(_FETCHES_PRIORS, theirs)
    connection.execute(
        asked.values(state="waiting", due_at=Now(), attempts=0, remark="", lease=None)
    )


def _unite(connection: sa.Connection, study_id: int, twin: int) -> None:
    """Join the two parts of a study whose patient was changed on the tower while it went on."""
    numbers = [
        {one.number for one in lesions.lesions_of_study(connection, id_)}
        for id_ in (study_id, twin)
    ]
    if clash := numbers[0] & numbers[1]:
        raise InvalidInputError(
            f"Both patients have a part of one exam, each with a lesion {min(clash)}. "
            "Give one of them another number first"
        )
    export.withdraw(connection, study_ids=[twin])
    change_log.record_instances(connection, instances_of(studies.c.id == twin))
    known: dict[str, int] = dict(
        connection.execute(sa.select(*series.c["uid", "id"]).filter_by(study_id=twin)).all()
    )
    for row in connection.execute(sa.select(series).filter_by(study_id=study_id)).all():
        if row.uid in known:
            _repoint(connection, instances.c.series_id, row.id, known[row.uid])
        else:
            connection.execute(series.update().filter_by(id=row.id).values(study_id=twin))
    for table in schema.lesions, schema.errands:
        _repoint(connection, table.c.study_id, study_id, twin)
    leaving, staying = (
        connection.execute(sa.select(studies).filter_by(id=id_)).one() for id_ in (study_id, twin)
    )
    fill_blanks(connection, studies, staying, leaving._asdict())
    connection.execute(studies.delete().filter_by(id=study_id))


def _repoint(
    connection: sa.Connection, column: sa.ColumnElement[int], old: int, new: int, **only: str
) -> None:
    update = column.table.update().where(column == old).filter_by(**only)
    connection.execute(update.values({column: new}))

"""Giving a snapshot its pseudonyms and splits.

A patient's split follows from a keyed hash, so a cohort can grow without moving anyone. It is
also stored, for patients and for exported frames, so that no merge or correction moves any.
"""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from haustra.catalog.patient_identity import is_placeholder
from haustra.db.engine import Database, Lock
from haustra.db.schema import (
    export_exams,
    export_frames,
    exports,
    instances,
    patients,
    project_frames,
    project_patients,
    series,
    studies,
)
from haustra.export.projects import Project

OTHER_SPLIT = "it was exported in another split, before its exam passed to this patient"

_STUDIES_AT_ONCE = 20
STUDY_OF_FRAME = (export_exams.c.export_id == export_frames.c.export_id) & (
    export_exams.c.study_id == export_frames.c.study_id
)


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"

    @classmethod
    def at(cls, fraction: float) -> "Split":
        if fraction < 0.8:
            return cls.TRAIN
        return cls.VALIDATION if fraction < 0.9 else cls.TEST


def assign_some(database: Database, project: Project, export_id: int) -> bool:
    """Name a few of an export's studies, with their patients and frames. False if none is left."""
    unnamed = sa.select(export_exams.c.id.label("row"), export_exams.c.study_id, studies.c.uid)
    unnamed = unnamed.add_columns(patients).select_from(export_exams.join(studies).join(patients))
    unnamed = unnamed.where(export_exams.c.export_id == export_id, export_exams.c.split.is_(None))
    with database.write(Lock.CATALOGUE) as connection:
        first = unnamed.order_by(export_exams.c.study_id).limit(_STUDIES_AT_ONCE)
        rows = connection.execute(first).all()
        for study in rows:
            patient, split = _enrolled(connection, project, study)
            name = project.pseudonyms.name("exam", patient, study.uid)
            named = export_exams.update().values(patient=patient, pseudonym=name, split=split)
            connection.execute(named.filter_by(id=study.row))
            _name_frames(connection, project, export_id, study.study_id, split)
    return bool(rows)


def remember(connection: sa.Connection, export_id: int, kept: sa.ColumnElement[bool]) -> None:
    """Note the split of each frame that leaves. One that was sent again has a new instance."""
    project_id = connection.scalar(sa.select(exports.c.project_id).filter_by(id=export_id))
    again = project_frames.c.pseudonym.in_(sa.select(export_frames.c.pseudonym).where(kept))
    connection.execute(project_frames.delete().filter_by(project_id=project_id).where(again))
    names = "pseudonym", "instance_id", "number"
    frames = sa.select(sa.literal(project_id), *export_frames.c[names], export_exams.c.split)
    frames = frames.join_from(export_frames, export_exams, STUDY_OF_FRAME).where(kept)
    connection.execute(project_frames.insert().from_select(["project_id", *names, "split"], frames))


def _enrolled(connection: sa.Connection, project: Project, patient: Any) -> tuple[str, str]:
    """The pseudonym and split of a row of `patients`, which comes with one study's `uid`."""
    ours = project_patients.c.project_id == project.id
    members = sa.select(project_patients).where(ours)
    if known := connection.execute(members.filter_by(patient_id=patient.id)).first():
        return known.pseudonym, known.split

    # People who share an ID may be one person, so they share a split.
    person = [patient.identifier, patient.uid if is_placeholder(patient.identifier) else ""]
    identity = [*person, patient.issuer, patient.birth_date if patient.held else ""]
    name = project.pseudonyms.name("patient", *identity)
    if known := connection.execute(members.filter_by(pseudonym=name)).first():
        if not connection.scalar(sa.select(patients.c.id).filter_by(id=known.patient_id)):
            again = project_patients.update().filter_by(id=known.id)  # Deleted, and sent again.
            connection.execute(again.values(patient_id=patient.id))
            return name, known.split
        name = project.pseudonyms.name("patient", *identity, patient.id)
    split = _inherited(connection, project, patient.id)
    split = split or Split.at(project.pseudonyms.fraction("split", *person))
    row = {"project_id": project.id, "patient_id": patient.id, "pseudonym": name, "split": split}
    connection.execute(project_patients.insert(), row)
    return name, split


def _inherited(connection: sa.Connection, project: Project, patient_key: int) -> str | None:
    """The split in which some of a new patient's frames already left, under another patient."""
    theirs = sa.select(instances.c.id).select_from(instances.join(series).join(studies))
    theirs = theirs.where(studies.c.patient_id == patient_key)
    earlier = sa.select(*project_frames.c["project_id", "split"]).order_by(project_frames.c.id)
    # Asked for the project too, SQLite would scan all its frames for each patient.
    found = connection.execute(earlier.where(project_frames.c.instance_id.in_(theirs))).all()
    return next((str(row.split) for row in found if row.project_id == project.id), None)


def _name_frames(
    connection: sa.Connection, project: Project, export_id: int, study_id: int, split: str
) -> None:
    of_study = (export_frames.c.export_id == export_id) & (export_frames.c.study_id == study_id)
    frames = sa.select(*export_frames.c["id", "number"], instances.c.sha256).join(instances)
    names = [
        {"row": frame.id, "name": project.pseudonyms.name("frame", frame.sha256, frame.number)}
        for frame in connection.execute(frames.where(of_study))
    ]
    if not names:
        return
    naming = export_frames.update().where(export_frames.c.id == sa.bindparam("row"))
    connection.execute(naming.values(pseudonym=sa.bindparam("name")), names)
    elsewhere = sa.exists().where(
        project_frames.c.project_id == project.id,
        project_frames.c.pseudonym == export_frames.c.pseudonym,
        project_frames.c.split != split,
    )
    connection.execute(
        export_frames.update().where(of_study, elsewhere).values(left_out=OTHER_SPLIT)
    )

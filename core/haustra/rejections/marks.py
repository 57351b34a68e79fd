"""Keeping what clinicians recorded on rejected images, so that undoing a note brings it back."""

import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from haustra.schema import (
    instances,
    lesion_frames,
    lesions,
    rejection_notes,
    series,
    studies,
    withheld,
)

Rows = list[dict[str, Any]]


def of_instances(connection: sa.Connection, instance_ids: sa.Select[int]) -> dict[int, str]:
    """For each instance that shows a lesion, the value of `withheld.marks`."""
    found: defaultdict[int, Rows] = defaultdict(list)
    marked = sa.select(lesion_frames).where(lesion_frames.c.instance_id.in_(instance_ids))
    for row in connection.execute(marked):
        found[row.instance_id].append(row._asdict())
    return {instance_id: json.dumps(rows) for instance_id, rows in found.items()}


def lesions_of(connection: sa.Connection, patient_id: int) -> dict[str, Rows]:
    """By Study Instance UID."""
    found: defaultdict[str, Rows] = defaultdict(list)
    theirs = (
        sa.select(studies.c.uid, lesions).join(lesions).where(studies.c.patient_id == patient_id)
    )
    for uid, *values in connection.execute(theirs):
        found[uid].append(dict(zip(lesions.c.keys(), values, strict=True)))
    return found


def keep_lost_lesions(
    connection: sa.Connection, patient_id: int, before: dict[str, Rows], sha256s: list[str]
) -> None:
    """Leave the lesions of each exam that has gone with every one of its withheld objects.

    `sha256s` have just been withheld, perhaps by a note of the patient's other record.
    """
    notes = sa.select(rejection_notes.c.id).filter_by(patient_id=patient_id)
    theirs = withheld.c.note_id.in_(notes) | withheld.c.sha256.in_(sha256s)
    for uid in before.keys() - lesions_of(connection, patient_id).keys():
        of_exam = withheld.update().where(theirs, withheld.c.study_uid == uid)
        connection.execute(of_exam.values(lesions=json.dumps(before[uid])))


def restore(connection: sa.Connection, row: sa.Row[Any]) -> None:
    """Give a row of `withheld`, which is an instance again, its lesions and its marks."""
    place = sa.select(instances.c.id, series.c.study_id).join(series)
    if not (found := connection.execute(place.where(instances.c.sha256 == row.sha256)).first()):
        return
    instance_id, exam_id = found
    numbers: dict[int, int] = dict(
        connection.execute(sa.select(*lesions.c["id", "number"]).filter_by(study_id=exam_id)).all()
    )
    for lesion in json.loads(row.lesions):
        taken = connection.scalar(sa.select(lesions.c.id).filter_by(id=lesion["id"]))
        if not taken and lesion["number"] not in numbers.values():
            connection.execute(lesions.insert(), lesion | {"study_id": exam_id})
            numbers[lesion["id"]] = lesion["number"]
    for mark in json.loads(row.marks):
        key = {"lesion_id": mark["lesion_id"], "instance_id": instance_id, "number": mark["number"]}
        if mark["lesion_id"] in numbers:
            connection.execute(lesion_frames.delete().filter_by(**key))
            connection.execute(lesion_frames.insert(), mark | key)

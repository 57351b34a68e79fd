"""Keeping what clinicians recorded on rejected images, so that undoing a note brings it back."""

import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from haustra.db.schema import (
    instances,
    lesion_frames,
    lesions,
    rejection_notes,
    series,
    studies,
    verdicts,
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


def verdicts_of(connection: sa.Connection, instance_ids: sa.Select[int]) -> dict[int, str]:
    """For each instance that was judged, the value of `withheld.verdicts`.

    An instance comes back under a new id, so each of a verdict's frames is named by its file.
    """
    first, second = instances.alias(), instances.alias()
    judged = (
        sa.select(verdicts, first.c.sha256.label("first"), second.c.sha256.label("second"))
        .join_from(verdicts, first, first.c.id == verdicts.c.first_instance_id)
        .join(second, second.c.id == verdicts.c.second_instance_id)
        .where(first.c.id.in_(instance_ids) | second.c.id.in_(instance_ids))
    )
    found: defaultdict[int, Rows] = defaultdict(list)
    for row in connection.execute(judged):
        frames = [[row.first, row.first_number], [row.second, row.second_number]]
        said = {"id": row.id, "judgement": row.judgement, "actor": row.actor, "at": row.at}
        for instance_id in {row.first_instance_id, row.second_instance_id}:
            found[instance_id].append(said | {"frames": frames})
    leaving = set(connection.scalars(instance_ids))
    return {id_: json.dumps(rows) for id_, rows in found.items() if id_ in leaving}


def lesions_of(connection: sa.Connection, patient_key: int) -> dict[str, Rows]:
    """By Study Instance UID."""
    found: defaultdict[str, Rows] = defaultdict(list)
    theirs = (
        sa.select(studies.c.uid, lesions).join(lesions).where(studies.c.patient_id == patient_key)
    )
    for uid, *values in connection.execute(theirs):
        found[uid].append(dict(zip(lesions.c.keys(), values, strict=True)))
    return found


def keep_lost_lesions(
    connection: sa.Connection, patient_key: int, before: dict[str, Rows], sha256s: list[str]
) -> None:
    """Leave the lesions of each study that has gone with every one of its withheld objects.

    `sha256s` have just been withheld, perhaps by a note of the patient's other record.
    """
    notes = sa.select(rejection_notes.c.id).filter_by(patient_id=patient_key)
    theirs = withheld.c.note_id.in_(notes) | withheld.c.sha256.in_(sha256s)
    for uid in before.keys() - lesions_of(connection, patient_key).keys():
        of_study = withheld.update().where(theirs, withheld.c.study_uid == uid)
        connection.execute(of_study.values(lesions=json.dumps(before[uid])))


def restore(connection: sa.Connection, row: sa.Row[Any]) -> None:
    """Give a row of `withheld`, which is an instance again, its lesions, marks and verdicts."""
    place = sa.select(instances.c.id, series.c.study_id).join(series)
    if not (found := connection.execute(place.where(instances.c.sha256 == row.sha256)).first()):
        return
    instance_id, study_id = found
    numbers: dict[int, int] = dict(
        connection.execute(sa.select(*lesions.c["id", "number"]).filter_by(study_id=study_id)).all()
    )
    for lesion in json.loads(row.lesions):
        taken = connection.scalar(sa.select(lesions.c.id).filter_by(id=lesion["id"]))
        if taken:
            continue
        if lesion["number"] in numbers.values():  # A lesion that was entered since has it.
            lesion["number"] = max(numbers.values()) + 1
        connection.execute(lesions.insert(), lesion | {"study_id": study_id})
        numbers[lesion["id"]] = lesion["number"]
    for mark in json.loads(row.marks):
        key = {"lesion_id": mark["lesion_id"], "instance_id": instance_id, "number": mark["number"]}
        if mark["lesion_id"] in numbers:
            connection.execute(lesion_frames.delete().filter_by(**key))
            connection.execute(lesion_frames.insert(), mark | key)
    for verdict in json.loads(row.verdicts):
        _restore_verdict(connection, verdict)


def _restore_verdict(connection: sa.Connection, verdict: dict[str, Any]) -> None:
    """While its other frame is withheld too, the verdict waits with that one."""
    frames = []
    for sha256, number in verdict["frames"]:
        if instance_id := connection.scalar(sa.select(instances.c.id).filter_by(sha256=sha256)):
            frames.append((instance_id, number))
        elif kept := connection.scalar(sa.select(withheld.c.verdicts).filter_by(sha256=sha256)):
            waiting = json.dumps([*json.loads(kept), verdict])
            connection.execute(withheld.update().filter_by(sha256=sha256).values(verdicts=waiting))
    known = connection.scalar(sa.select(verdicts.c.id).filter_by(id=verdict["id"]))
    if len(frames) == 2 and not known:
        names = "first_instance_id", "first_number", "second_instance_id", "second_number"
        pair = dict(zip(names, [*min(frames), *max(frames)], strict=True))
        said = {name: verdict[name] for name in ("id", "judgement", "actor", "at")}
        connection.execute(verdicts.insert(), said | pair)

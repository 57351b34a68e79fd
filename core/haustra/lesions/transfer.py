"""Giving the lesions of an object that is about to be deleted to another with the same UID."""

import sqlalchemy as sa

from haustra.catalog.lookup import InstanceEntry, find_frame, find_study, list_instances
from haustra.db.schema import instances, lesions, series
from haustra.errors import InvalidInputError
from haustra.lesions.editing import add_frame, remove_frame, unlink
from haustra.lesions.reading import find_lesion, lesions_of_study
from haustra.lesions.types import Lesion, LesionFrame, Region

_Handover = tuple[LesionFrame, InstanceEntry, InstanceEntry]
"""A mark, the object that it is on, and the object that it goes to."""


def transfer_lesions(connection: sa.Connection, leaving: InstanceEntry, heir: InstanceEntry) -> int:
    """Returns how many lesions were concerned. It needs `deletion.rearranging`.

    A study goes with its last object, so then its lesions without a frame are handed on too.
    """
    others = sa.select(instances.c.id).join(series).where(instances.c.id != leaving.id)
    is_last = not connection.scalar(others.where(series.c.study_id == leaving.exam_id).limit(1))
    ref = leaving.frame()
    concerned = [
        lesion
        for lesion in lesions_of_study(connection, leaving.exam_id)
        if is_last
        or any((one.sop_instance_uid, one.sha256) == (ref.uid, ref.sha256) for one in lesion.frames)
    ]
    for lesion in concerned:
        handovers = _handovers(connection, lesion, leaving, heir)
        lesion_id = lesion.id
        if heir.exam_id != leaving.exam_id:
            stays_too = len(handovers) < len(lesion.frames)
            lesion_id = _file_under(connection, lesion, heir.exam_id, copy=stays_too)
        for mark, old, new in handovers:
            remove_frame(connection, lesion.id, mark.frame)
            _mark(connection, lesion_id, mark, old, new)
    return len(concerned)


def _handovers(
    connection: sa.Connection, lesion: Lesion, leaving: InstanceEntry, heir: InstanceEntry
) -> list[_Handover]:
    """A lesion goes to another study with all the marks whose objects that study has too."""
    found = []
    for mark in lesion.frames:
        old = find_frame(connection, mark.frame)
        if old.id == leaving.id:
            if mark.frame_number > heir.frame_count:
                raise InvalidInputError(
                    f"Lesion {lesion.number} is marked on frame {mark.frame_number}, which the "
                    "other object lacks. Delete the other, or take the frame from the lesion first"
                )
            found.append((mark, old, heir))
        elif heir.exam_id != leaving.exam_id:
            is_twin = sa.and_(
                instances.c.uid == old.sop_instance_uid,
                series.c.study_id == heir.exam_id,
                instances.c.frame_count >= mark.frame_number,
            )
            found += [(mark, old, twin) for twin in list_instances(connection, is_twin, limit=1)]
    return found


def _file_under(connection: sa.Connection, lesion: Lesion, study_id: int, *, copy: bool) -> int:
    """Put the lesion or a copy of it into another study, and return its id."""
    old, new = find_study(connection, lesion.exam_id), find_study(connection, study_id)
    same_patient = old.patient_key == new.patient_key
    if not same_patient and old.study_instance_uid != new.study_instance_uid:
        raise InvalidInputError(
            f"Lesion {lesion.number} would go to another patient's exam, which has another Study "
            "Instance UID. Keep both objects, or first move the exam or delete the lesion"
        )
    place = {"study_id": study_id, "number": _number_in(connection, lesion, study_id)}
    lesion_id = lesion.id
    if copy:
        row = connection.execute(sa.select(lesions).filter_by(id=lesion.id)).one()._asdict()
        del row["id"]
        insert = lesions.insert().returning(lesions.c.id)
        lesion_id = connection.execute(insert, row | place).scalar_one()
    else:
        connection.execute(lesions.update().filter_by(id=lesion.id).values(place))
    if not same_patient or any(other.exam_id == study_id for other in lesion.linked):
        unlink(connection, lesion_id)
    return lesion_id


def _number_in(connection: sa.Connection, lesion: Lesion, study_id: int) -> int:
    """Its own if that is free, since it is on jars. Otherwise one that neither study uses."""
    theirs = [one.number for one in lesions_of_study(connection, study_id)]
    if lesion.number not in theirs:
        return lesion.number
    ours = [one.number for one in lesions_of_study(connection, lesion.exam_id)]
    return max(ours + theirs) + 1


def _mark(
    connection: sa.Connection,
    lesion_id: int,
    mark: LesionFrame,
    old: InstanceEntry,
    new: InstanceEntry,
) -> None:
    """A box that was drawn on the new object itself stands."""
    frame = new.frame(mark.frame_number)
    if not any(
        one.frame == frame and one.region for one in find_lesion(connection, lesion_id).frames
    ):
        add_frame(connection, lesion_id, frame, _scaled(mark.region, old, new))


def _scaled(region: Region | None, old: InstanceEntry, new: InstanceEntry) -> Region | None:
    if not (region and old.width and old.height and new.width and new.height):
        return None
    return Region(
        x=region.x * new.width // old.width,
        y=region.y * new.height // old.height,
        width=max(1, region.width * new.width // old.width),
        height=max(1, region.height * new.height // old.height),
    )

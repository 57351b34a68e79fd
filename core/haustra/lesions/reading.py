"""Looking up lesions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from haustra.catalog.headers import FrameRef
from haustra.catalog.study_datetime import earliest_datetime, latest_datetime
from haustra.db.schema import features, instances, lesion_frames, lesions, studies
from haustra.errors import NotFoundError
from haustra.lesions.terms import Histology, Paris, Segment
from haustra.lesions.types import Lesion, LesionFrame, LinkedLesion, Region

_Row = sa.Row[*tuple[Any, ...]]
_LESIONS = sa.select(lesions, *studies.c["uid", "date", "time"]).join(studies)


def find_lesion(connection: sa.Connection, lesion_id: int) -> Lesion:
    if found := _read(connection, _LESIONS.where(lesions.c.id == lesion_id)):
        return found[0]
    raise NotFoundError("There is no such lesion")


def lesions_of_study(connection: sa.Connection, study_id: int) -> list[Lesion]:
    """In the order of their numbers."""
    return lesions_of_studies(connection, [study_id])


def lesions_of_studies(connection: sa.Connection, study_ids: Collection[int]) -> list[Lesion]:
    wanted = _LESIONS.where(lesions.c.study_id.in_(study_ids))
    return _read(connection, wanted.order_by(lesions.c.study_id, lesions.c.number))


def lesions_of_frames(connection: sa.Connection, frames: Sequence[FrameRef]) -> list[list[Lesion]]:
    """For each frame, the lesions that it shows. An unknown frame shows none."""
    marks = connection.execute(
        sa.select(
            *lesion_frames.c["lesion_id", "number"], *instances.c["uid", "sha256", "conflict"]
        )
        .join(instances)
        .where(instances.c.uid.in_({frame.uid for frame in frames}))
    ).all()
    ids: defaultdict[FrameRef, set[int]] = defaultdict(set)
    for mark in marks:
        ids[FrameRef(mark.uid, mark.number, mark.sha256)].add(mark.lesion_id)
        if not mark.conflict:
            ids[FrameRef(mark.uid, mark.number)].add(mark.lesion_id)
    wanted = _LESIONS.where(lesions.c.id.in_({mark.lesion_id for mark in marks}))
    found = _read(connection, wanted.order_by(lesions.c.number))
    named = (ids[FrameRef(f.uid, f.number, f.sha256.lower() if f.sha256 else None)] for f in frames)
    return [[lesion for lesion in found if lesion.id in own] for own in named]


def list_lesions(
    connection: sa.Connection,
    *,
    study_uid: str | None = None,
    segment: Segment | None = None,
    paris: Paris | None = None,
    histology: Histology | None = None,
    limit: int,
    offset: int = 0,
) -> list[Lesion]:
    """Newest study first, then by number."""
    wanted = _LESIONS.where(*_having(segment=segment, paris=paris, histology=histology))
    if study_uid is not None:
        wanted = wanted.where(studies.c.uid == study_uid)
    order = studies.c.date.desc(), studies.c.time.desc(), studies.c.id.desc(), lesions.c.number
    return _read(connection, wanted.order_by(*order).limit(limit).offset(offset))


def lesion_features(
    connection: sa.Connection,
    version_id: int,
    *,
    segment: Segment | None = None,
    paris: Paris | None = None,
    histology: Histology | None = None,
) -> list[int]:
    """The ascending feature ids of the frames that show a lesion with all that is given.

    Only a lesion's own histology counts: the scar of an adenoma is not one.
    """
    same_frame = (features.c.instance_id == lesion_frames.c.instance_id) & (
        features.c.number == lesion_frames.c.number
    )
    wanted = (
        sa.select(features.c.id)
        .select_from(lesions.join(lesion_frames).join(features, same_frame))
        .where(features.c.version_id == version_id)
        .where(*_having(segment=segment, paris=paris, histology=histology))
    )
    return sorted(set(connection.scalars(wanted)))


def _having(**terms: str | None) -> list[sa.ColumnElement[bool]]:
    return [lesions.c[name] == str(term) for name, term in terms.items() if term]


def _read(connection: sa.Connection, wanted: sa.Select[*tuple[Any, ...]]) -> list[Lesion]:
    """Three statements, however many lesions."""
    rows = connection.execute(wanted).all()
    if not rows:
        return []
    frames = _frames(connection, [row.id for row in rows])
    sites = defaultdict(list)
    same_site = _LESIONS.where(lesions.c.site.in_({row.site for row in rows}))
    for row in connection.execute(same_site.order_by(*studies.c["date", "time", "id"])):
        sites[row.site].append(row)
    return [_lesion(row, frames[row.id], sites[row.site]) for row in rows]


def _frames(connection: sa.Connection, ids: list[int]) -> defaultdict[int, list[LesionFrame]]:
    frames = defaultdict(list)
    for row in connection.execute(
        sa.select(lesion_frames, *instances.c["uid", "sha256", "conflict"])
        .join(instances)
        .where(lesion_frames.c.lesion_id.in_(ids))
        .order_by(lesion_frames.c.id)
    ):
        region = Region(row.x, row.y, row.width, row.height) if row.width else None
        sha256 = row.sha256 if row.conflict else None
        frames[row.lesion_id].append(LesionFrame(row.uid, row.number, sha256, region))
    return frames


def _lesion(row: _Row, frames: list[LesionFrame], site: list[_Row]) -> Lesion:
    began = earliest_datetime(row.date, row.time)
    earlier = [one for one in site if one.histology and latest_datetime(one.date, one.time) < began]
    return Lesion(
        id=row.id,
        exam_id=row.study_id,
        study_instance_uid=row.uid,
        study_date=row.date,
        number=row.number,
        revision=row.revision,
        segment=row.segment and Segment(row.segment),
        size=row.size,
        paris=row.paris and Paris(row.paris),
        histology=row.histology and Histology(row.histology),
        histology_text=row.histology_text,
        histology_source=row.histology_source,
        specimen=row.specimen,
        note=row.note,
        frames=tuple(frames),
        linked=tuple(_linked(one) for one in site if one.id != row.id),
        earlier=_linked(earlier[-1]) if earlier else None,
    )


def _linked(row: _Row) -> LinkedLesion:
    return LinkedLesion(
        id=row.id,
        exam_id=row.study_id,
        study_date=row.date,
        number=row.number,
        histology=row.histology and Histology(row.histology),
        histology_text=row.histology_text,
        histology_source=row.histology_source,
    )

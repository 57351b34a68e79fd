"""What the viewer's lists need beyond the catalogue, in one statement each."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.catalog import clips
from haustra.catalog.lookup import SERVING, ExamEntry, FrameKey, list_studies
from haustra.db.engine import Selection
from haustra.db.schema import features, instances, jobs, series, studies

MOST_STUDIES = 200
"""Of one patient, accession number or study UID."""

_WITH_JOBS = instances.join(series).outerjoin(
    jobs, (jobs.c.instance_id == instances.c.id) & (jobs.c.version_id == SERVING)
)
_IN_ORDER = series.c.id, instances.c.number.nulls_last(), instances.c.id


@dataclass(frozen=True)
class FilmstripObject:
    """One object of a study. It has no frames if it is no image."""

    instance_id: int
    frames: list[int]
    """Of a clip, its key frames, or the first frame for as long as it has none."""
    is_clip: bool
    indexable: bool
    conflict: bool
    waiting: list[int]
    """Those of the frames that are not indexed."""
    failed: bool


def filmstrip_objects(connection: sa.Connection, study_id: int) -> list[FilmstripObject]:
    columns = instances.c["id", "frame_count", "key_frames", "indexable", "conflict"]
    wanted: Selection = sa.select(
        *columns, clips.IS_CLIP.label("is_clip"), jobs.c.id.label("job"), jobs.c.error
    )
    wanted = wanted.select_from(_WITH_JOBS).where(series.c.study_id == study_id)
    begun = sa.select(*features.c["instance_id", "number"]).where(
        features.c.version_id == SERVING,
        features.c.instance_id.in_(
            wanted.with_only_columns(instances.c.id).where(jobs.c.id.is_not(None))
        ),
    )
    rows = connection.execute(wanted.order_by(*_IN_ORDER)).all()
    indexed = {*connection.execute(begun)}
    found = []
    for row in rows:
        every = range(1, min(row.frame_count, 1 if row.is_clip else clips.SHORT) + 1)
        frames = clips.parse(row.key_frames) or [*every]
        waiting = [n for n in frames if row.job and (row.id, n) not in indexed]
        found.append(
            FilmstripObject(
                instance_id=row.id,
                frames=frames,
                is_clip=bool(row.is_clip),
                indexable=row.indexable,
                conflict=row.conflict,
                waiting=waiting,
                failed=row.error is not None,
            )
        )
    return found


def first_frames(
    connection: sa.Connection, study_ids: Collection[int], count: int
) -> defaultdict[int, list[FrameKey]]:
    """Of each study, the first frames of `count` images. Those that failed come last."""
    order = jobs.c.error.is_not(None), ~instances.c.indexable, *_IN_ORDER
    place = sa.func.row_number().over(partition_by=series.c.study_id, order_by=order)
    ranked = (
        sa.select(series.c.study_id, *instances.c["id", "key_frames"], place.label("place"))
        .select_from(_WITH_JOBS)
        .where(series.c.study_id.in_(study_ids), instances.c.frame_count > 0)
        .subquery()
    )
    found = defaultdict(list)
    first = sa.select(ranked).where(ranked.c.place <= count).order_by(ranked.c.place)
    for study_id, instance_id, key_frames, _ in connection.execute(first):
        numbers = clips.parse(key_frames) or [1]
        found[study_id].append(FrameKey(instance_id, numbers[0]))
    return found


def studies_of_patient(connection: sa.Connection, patient_key: int) -> list[ExamEntry]:
    return list_studies(connection, studies.c.patient_id == patient_key, limit=MOST_STUDIES)


def linked_studies(connection: sa.Connection, accession: str, study_uid: str) -> list[ExamEntry]:
    """The studies that have exactly what a link gives: one of the two, or both."""
    given = (studies.c.accession, accession), (studies.c.uid, study_uid)
    return list_studies(
        connection, *(c == value for c, value in given if value), limit=MOST_STUDIES
    )

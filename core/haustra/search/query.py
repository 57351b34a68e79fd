"""What is searched for, and what a ranking gives back."""

from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.catalog import clips
from haustra.catalog.headers import AnyFrame, FrameRef
from haustra.catalog.lookup import SERVING, Indexing, find_frame
from haustra.catalog.study_datetime import earliest_datetime
from haustra.db.schema import features, instances, series, studies
from haustra.errors import NotIndexedError, NotKeyFrameError
from haustra.features.record import Features
from haustra.jobs import feature_versions
from haustra.search import query_images
from haustra.search.region import Region


@dataclass(frozen=True)
class Origin:
    """Where in the archive a query comes from."""

    feature_id: int | None
    """None for a whole study."""
    study_id: int
    patient_key: int
    moment: int


@dataclass(frozen=True)
class Query:
    version_id: int
    features: Features
    origin: Origin | None
    """None for an uploaded picture."""
    region: Region | None = None
    """The part of the frame that `features` describe, if not all of it."""

    @property
    def extent(self) -> Region:
        return self.region or Region(0, 0, self.features.width, self.features.height)


@dataclass(frozen=True)
class Hit:
    row: int
    """In the index."""
    score: float
    details: dict[str, Any] = field(default_factory=dict)
    """The fields of `Result` that belong to the mode."""


def frame_query(archive: Archive, frame: FrameRef, region: Region | None = None) -> Query:
    """A worker measures what is not stored: a region, or an `AnyFrame` between key frames."""
    query = _whole_frame_query(archive, frame)
    if region is None:
        return query
    region.check_inside(query.features.width, query.features.height)
    tissue = region.within(query.features.field)
    measured = query_images.measure(archive, query.version_id, frame, tissue)
    return replace(query, features=measured, region=region)


def _whole_frame_query(archive: Archive, frame: FrameRef) -> Query:
    with archive.database.read() as connection:
        try:
            return stored_query(connection, frame)
        except NotIndexedError:
            instance = find_frame(connection, frame)
            indexable = instance.state is not Indexing.STORED
            of_clip = indexable and clips.is_clip(connection, instance.id)
            if not (of_clip and isinstance(frame, AnyFrame)):
                raise
        version_id = feature_versions.serving(connection).id
        origin = origin_of(connection, instance.exam_id)
    return Query(version_id, query_images.measure(archive, version_id, frame), origin)


def stored_query(connection: sa.Connection, frame: FrameRef) -> Query:
    instance = find_frame(connection, frame)
    this = (features.c.instance_id == instance.id) & (features.c.number == frame.number)
    if found := read_queries(connection, this):
        return found[0]
    if (keys := clips.key_frames(connection, instance.id)) and frame.number not in keys:
        nearest = min(keys, key=lambda number: abs(number - frame.number))
        raise NotKeyFrameError(
            f"Frame {frame.number} is not a key frame, and only those are indexed. "
            f"The nearest is frame {nearest}"
        )
    reasons = {
        Indexing.FAILED: f"The frame could not be indexed: {instance.error}",
        Indexing.STORED: "The object is not an endoscope's image, so it is only stored",
    }
    raise NotIndexedError(reasons.get(instance.state, "The frame is not indexed yet"))


def origin_of(connection: sa.Connection, study_id: int) -> Origin:
    """Of a frame that has no features, and so an id that no row has."""
    study = connection.execute(sa.select(studies).filter_by(id=study_id)).one()
    return Origin(0, study.id, study.patient_id, earliest_datetime(study.date, study.time))


def read_queries(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[Query]:
    """A query for each searchable frame whose row of `features` meets a condition."""
    rows = connection.execute(
        sa.select(features, series.c.study_id, *studies.c["patient_id", "date", "time"])
        .select_from(features.join(instances).join(series).join(studies))
        .where(which, features.c.version_id == SERVING)
        .order_by(features.c.id)
    )
    return [
        Query(
            row.version_id,
            Features.from_row(row._mapping),
            Origin(row.id, row.study_id, row.patient_id, earliest_datetime(row.date, row.time)),
        )
        for row in rows
    ]

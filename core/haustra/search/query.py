"""What is searched for, and what a ranking gives back."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from haustra.catalog import SERVING, Indexing, find_frame
from haustra.errors import NotIndexedError
from haustra.features.record import Features
from haustra.moments import earliest_moment
from haustra.records import FrameRef
from haustra.schema import features, studies


@dataclass(frozen=True)
class Origin:
    """Where in the archive a query comes from."""

    feature_id: int
    exam_id: int
    patient_id: int
    moment: int


@dataclass(frozen=True)
class Query:
    version_id: int
    features: Features
    origin: Origin | None
    """None for an uploaded picture."""


@dataclass(frozen=True)
class Hit:
    row: int
    """In the index."""
    score: float
    details: dict[str, Any] = field(default_factory=dict)
    """The fields of `Result` that belong to the mode."""


def stored_query(connection: sa.Connection, frame: FrameRef) -> Query:
    instance = find_frame(connection, frame)
    row = connection.execute(
        sa.select(features, *studies.c["patient_id", "date", "time"])
        .join(studies, studies.c.id == instance.exam_id)
        .where(features.c.instance_id == instance.id, features.c.version_id == SERVING)
        .where(features.c.number == frame.number)
    ).first()
    if row is None:
        reasons = {
            Indexing.FAILED: f"The frame could not be indexed: {instance.error}",
            Indexing.STORED: "The object is not an endoscope's image, so it is only stored",
        }
        raise NotIndexedError(reasons.get(instance.state, "The frame is not indexed yet"))
    origin = Origin(row.id, instance.exam_id, row.patient_id, earliest_moment(row.date, row.time))
    return Query(row.version_id, Features.from_row(row._mapping), origin)

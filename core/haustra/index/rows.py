"""What the index holds for each frame."""

import hashlib
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import sqlalchemy as sa

from haustra import matching, topology
from haustra.catalog.study_datetime import latest_datetime
from haustra.db.schema import features, instances, series, studies
from haustra.features.colour import Colour
from haustra.features.keypoints import Keypoints
from haustra.features.quality import GOOD
from haustra.features.record import unpack_embedding
from haustra.features.shape import Shape
from haustra.index import appearance
from haustra.index.table import Columns


class Standing(IntEnum):
    DELETED = 0
    POOR = 1
    GOOD = 2


DTYPES: dict[str, np.dtype[Any]] = {
    "feature": np.dtype(np.int64),
    "standing": np.dtype(np.uint8),
    "outside_body": np.dtype(np.bool_),
    "study": np.dtype(np.int32),
    "patient": np.dtype(np.int32),
    "moment": np.dtype(np.int64),
    "device": np.dtype(np.int64),
    "procedure": np.dtype(np.int64),
    "light": np.dtype(np.int64),
    **appearance.COLUMNS,
    **topology.COLUMNS,
    **matching.COLUMNS,
}

_SOURCE = sa.select(
    *features.c["id", "quality", "light", "shape", "embedding", "colour", "keypoints"],
    features.c.outside_body,
    *series.c["study_id", "device", "procedure"],
    *studies.c["patient_id", "date", "time"],
).select_from(features.join(instances).join(series).join(studies))


def label_key(label: str) -> int:
    """A number that stands for a label in any letter case."""
    return int.from_bytes(hashlib.sha256(label.casefold().encode()).digest()[:8], signed=True)


def read_rows(connection: sa.Connection, feature_ids: Sequence[int]) -> Columns | None:
    """The index rows of those features that still exist, in the order given."""
    by_id = {r.id: r for r in connection.execute(_SOURCE.where(features.c.id.in_(feature_ids)))}
    rows = [by_id[id_] for id_ in feature_ids if id_ in by_id]
    return as_columns(rows) if rows else None


def as_columns(rows: Sequence[Any]) -> Columns:
    """Index rows from records that have the attributes which `read_rows` selects."""
    return {
        "feature": np.array([row.id for row in rows]),
        "standing": np.array([Standing.GOOD if r.quality >= GOOD else Standing.POOR for r in rows]),
        "outside_body": np.array([row.outside_body for row in rows]),
        "study": np.array([row.study_id for row in rows]),
        "patient": np.array([row.patient_id for row in rows]),
        "moment": np.array([latest_datetime(row.date, row.time) for row in rows]),
        "device": np.array([label_key(row.device) for row in rows]),
        "procedure": np.array([label_key(row.procedure) for row in rows]),
        "light": np.array([label_key(row.light) for row in rows]),
        **appearance.columns([unpack_embedding(row.embedding) for row in rows]),
        **topology.columns([Shape.from_bytes(row.shape) for row in rows]),
        **matching.columns(
            [Colour.from_bytes(row.colour) for row in rows],
            [Keypoints.from_bytes(row.keypoints) for row in rows],
        ),
    }

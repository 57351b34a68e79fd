"""A whole study as the query: its lesions, and a few frames as unlike each other as can be."""

import math

import numpy as np
import sqlalchemy as sa

from haustra.arrays import I64
from haustra.catalog.headers import StudyRef
from haustra.catalog.lookup import SERVING, find_study
from haustra.db.schema import features, lesion_frames, lesions, studies
from haustra.errors import NotFoundError, NotIndexedError
from haustra.index.rows import Standing
from haustra.index.table import Columns
from haustra.search.gallery import StaleIndexError
from haustra.search.likeness import Looks
from haustra.search.query import Query, read_queries

MOST_FRAMES = 12
_MOST_WEIGHED = 5000


def study_by_uid(connection: sa.Connection, uid: str, study_id: int | None = None) -> StudyRef:
    """The study with a Study Instance UID. Where patients share one, the first received."""
    wanted = sa.select(sa.func.min(studies.c.id)).where(studies.c.uid == uid)
    if study_id:
        wanted = wanted.where(studies.c.id == study_id)
    if found := connection.scalar(wanted):
        return StudyRef(found)
    raise NotFoundError("There is no such exam")


def study_queries(connection: sa.Connection, columns: Columns, study_id: int) -> list[Query]:
    standing = np.where(columns["study"] == study_id, columns["standing"], Standing.DELETED.value)
    if not standing.any():
        find_study(connection, study_id)
        raise NotIndexedError("No frame of the exam is indexed")
    # Poor frames are the least like any other, and would crowd out the rest.
    rows = _varied(columns, np.flatnonzero(standing == standing.max()))
    ids = sorted({*columns["feature"][rows].tolist(), *_of_lesions(connection, study_id)})
    if len(queries := read_queries(connection, features.c.id.in_(ids))) < len(ids):
        raise StaleIndexError
    return queries


def _of_lesions(connection: sa.Connection, study_id: int) -> list[int]:
    """For each of the study's lesions, the feature id of one frame that shows it."""
    same_frame = (features.c.instance_id == lesion_frames.c.instance_id) & (
        features.c.number == lesion_frames.c.number
    )
    first = (
        sa.select(sa.func.min(features.c.id))
        .select_from(lesions.join(lesion_frames).join(features, same_frame))
        .where(lesions.c.study_id == study_id, features.c.version_id == SERVING)
        .group_by(lesions.c.id)
    )
    return list(connection.scalars(first))


def _varied(columns: Columns, rows: I64) -> I64:
    """The most typical row, then each time the one least like all that are chosen."""
    if len(rows) <= MOST_FRAMES:
        return rows
    rows = rows[:: math.ceil(len(rows) / _MOST_WEIGHED)]
    frames = Looks.at(columns, rows)
    looks = np.hstack([frames.embeddings, frames.colours])
    chosen = [int((looks @ looks.mean(axis=0)).argmax())]
    while len(chosen) < MOST_FRAMES:
        nearest = (looks @ looks[chosen].T).max(axis=1)
        nearest[chosen] = np.inf
        chosen.append(int(nearest.argmin()))
    return rows[chosen]

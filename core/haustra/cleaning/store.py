"""The findings that are kept with each frame, and the pools that are drawn from them."""

import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np
import sqlalchemy as sa

from haustra.catalog import change_log
from haustra.catalog.lookup import SERVING, FrameKey
from haustra.cleaning.findings import REVISION, Findings, HeldBack
from haustra.cleaning.pooled_overlays import GRID, Pool, Pooled
from haustra.db.schema import cleanings, features, instances, jobs, series
from haustra.features.packed_masks import pack_mask, unpack_mask
from haustra.features.view import FieldOfView
from haustra.jobs.job_queue import Priority

MOST_POOLED = 64
"""A pool is a sample of this many frames, so its cost does not grow with the archive."""
ENOUGH_POOLED = 8

_CURRENT = cleanings.c.revision == REVISION
_OF_FEATURE = sa.and_(
    cleanings.c.instance_id == features.c.instance_id,
    cleanings.c.number == features.c.number,
    _CURRENT,
)
IS_EXAMINED = sa.exists().where(_OF_FEATURE)
"""Of a row of `features`: whether this revision of the cleaner has examined its frame."""
HAS_FAILED = features.c.id.in_(
    sa.select(jobs.c.feature_id).where(jobs.c.feature_id.is_not(None), jobs.c.error.is_not(None))
)
"""Of a row of `features`: whether a worker could not examine its frame."""
_IS_AWAITED = features.c.id.in_(
    sa.select(jobs.c.feature_id).where(
        jobs.c.version_id == SERVING,
        jobs.c.priority == Priority.QUERY.value,
        jobs.c.feature_id.is_not(None),
        jobs.c.error.is_(None),
    )
)


def keep(
    connection: sa.Connection, frame: FrameKey, findings: Findings, shape: tuple[int, ...]
) -> None:
    """Keep what was found in a frame of this shape. It needs the catalogue's lock."""
    if (source := _source(connection, frame)) is None:
        return  # It was deleted meanwhile.
    draw = hashlib.sha256(f"{source.sha256}/{frame.number}".encode()).digest()
    votes = Pool.of_frame(findings.written, findings.field, shape).votes
    row = {
        **frame._asdict(),
        "revision": REVISION,
        "layout": _layout(source),
        "draw": int.from_bytes(draw[:7]),
        "held_back": findings.held_back.name if findings.held_back else None,
        "doubt": findings.doubt,
        "field_x": findings.field.x,
        "field_y": findings.field.y,
        "votes": pack_mask(votes > 0),
        "field_mask": pack_mask(findings.field.mask),
        "blank": pack_mask(findings.blank),
        "written": pack_mask(findings.written),
        "doubtful": pack_mask(findings.doubtful),
    }
    connection.execute(cleanings.delete().filter_by(**frame._asdict()))
    connection.execute(cleanings.insert(), row)
    _set_outside_body(connection, {frame: findings.held_back is HeldBack.NOT_MUCOSA})


def reconcile(connection: sa.Connection, feature_ids: Collection[int]) -> None:
    """Make all of a frame's feature versions agree on whether it is outside the body.

    Call it with new rows of `features`. Indexing judges a view at a glance, so the cleaner's
    verdict stands where there is one. An older version may have had no verdict at all.
    """
    judged = sa.select(*features.c["instance_id", "number"], *cleanings.c["id", "held_back"])
    judged = judged.outerjoin(cleanings, _OF_FEATURE).where(
        features.c.id.in_(feature_ids),
        features.c.outside_body | (cleanings.c.held_back == HeldBack.NOT_MUCOSA.name),
    )
    outside_body = {
        FrameKey(instance_id, number): not examined or held_back == HeldBack.NOT_MUCOSA.name
        for instance_id, number, examined, held_back in connection.execute(judged)
    }
    _set_outside_body(connection, outside_body)


def is_examined(connection: sa.Connection, frame: FrameKey) -> bool:
    return connection.scalar(_of_frame(frame).with_only_columns(cleanings.c.id)) is not None


def read(connection: sa.Connection, frame: FrameKey) -> Pooled | None:
    """None until this revision of the cleaner has examined the frame."""
    row = connection.execute(_of_frame(frame)).first()
    source = _source(connection, frame)
    if row is None or source is None:
        return None
    findings = Findings(
        field=FieldOfView(row.field_x, row.field_y, unpack_mask(row.field_mask)),
        blank=unpack_mask(row.blank),
        written=unpack_mask(row.written),
        doubtful=unpack_mask(row.doubtful),
        doubt=row.doubt,
        held_back=HeldBack[row.held_back] if row.held_back else None,
    )
    of_layout = sa.select(cleanings.c.votes).where(
        _CURRENT, cleanings.c.layout == row.layout, cleanings.c.held_back.is_(None)
    )
    of_layout = of_layout.order_by(cleanings.c.draw).limit(MOST_POOLED)
    of_study = of_layout.where(cleanings.c.instance_id.in_(_instances_of_study(source)))
    return Pooled(findings, [_pool(connection, of_layout), _pool(connection, of_study)])


def witnesses(connection: sa.Connection, frame: FrameKey, *, of_study: bool) -> list[FrameKey]:
    """The frames to examine as well, so that a frame's pools have `ENOUGH_POOLED` each.

    The layout's pool is always filled. Frames that someone waits for already are chosen first.
    A frame that is held back casts no vote, so ask again once these are examined. No more are
    asked for once `MOST_POOLED` have been, however few of them vote.
    """
    if (source := _source(connection, frame)) is None:
        return []
    examined = sa.select(cleanings.c.held_back)
    examined = examined.where(_CURRENT, cleanings.c.layout == _layout(source))
    unexamined = (
        sa.select(*features.c["instance_id", "number"])
        .select_from(features.join(instances).join(series))
        .where(features.c.version_id == SERVING, ~IS_EXAMINED, series.c.device == source.device)
        .where(instances.c.width == source.width, instances.c.height == source.height)
        .where(~HAS_FAILED)
        .order_by(instances.c.sha256, features.c.number)
    )
    pools = [(examined, unexamined)]
    if of_study:
        examined = examined.where(cleanings.c.instance_id.in_(_instances_of_study(source)))
        pools.append((examined, unexamined.where(series.c.study_id == source.study_id)))
    wanted = []
    for have, others in pools:
        verdicts = connection.scalars(have.limit(MOST_POOLED)).all()
        lacking = min(ENOUGH_POOLED - verdicts.count(None), MOST_POOLED - len(verdicts))
        for some in others.where(_IS_AWAITED), others.where(~_IS_AWAITED):
            if lacking > 0:
                rows = connection.execute(some.limit(lacking)).all()
                wanted += [FrameKey(*row) for row in rows]
                lacking -= len(rows)
    return sorted(set(wanted))


def _of_frame(frame: FrameKey) -> sa.Select[Any]:
    return sa.select(cleanings).filter_by(**frame._asdict()).where(_CURRENT)


def _source(connection: sa.Connection, frame: FrameKey) -> sa.Row[Any] | None:
    wanted = sa.select(*instances.c["sha256", "width", "height"], *series.c["device", "study_id"])
    wanted = wanted.join(series).where(instances.c.id == frame.instance_id)
    return connection.execute(wanted).first()


def _layout(source: sa.Row[Any]) -> str:
    """Frames of one size from one model of device share a layout."""
    return f"{source.width}x{source.height} {source.device}"


def _instances_of_study(source: sa.Row[Any]) -> sa.Select[int]:
    return sa.select(instances.c.id).join(series).where(series.c.study_id == source.study_id)


def _pool(connection: sa.Connection, wanted: sa.Select[bytes]) -> Pool:
    frames = connection.scalars(wanted).all()
    votes = np.zeros(GRID, np.int32)
    for packed in frames:
        votes += unpack_mask(packed)
    return Pool(len(frames), votes)


def _set_outside_body(connection: sa.Connection, judged: dict[FrameKey, bool]) -> None:
    """All rows are changed before the change log is locked, or two workers could deadlock."""
    corrected: list[sa.Row[int, int]] = []
    for frame, outside_body in sorted(judged.items()):
        wrong = features.update().filter_by(**frame._asdict(), outside_body=not outside_body)
        update = wrong.values(outside_body=outside_body)
        corrected += connection.execute(update.returning(features.c.version_id, features.c.id))
    for version_id, feature_id in corrected:
        change_log.record(connection, version_id, [feature_id])

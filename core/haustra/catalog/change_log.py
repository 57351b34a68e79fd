"""The change log, from which each host keeps its index up to date."""

from collections.abc import Sequence

import sqlalchemy as sa

from haustra.db.schema import archive, changes, features, versions


def record(connection: sa.Connection, version_id: int, feature_ids: Sequence[int]) -> None:
    """Note that frames were added, altered or deleted. Call it last in the transaction.

    The counter's row stays locked until the commit, so positions become visible in order and a
    reader that has seen one has seen all before it. A sequence would not promise that.
    """
    if not feature_ids:
        return
    advance = archive.update().values(last_change=archive.c.last_change + len(feature_ids))
    last = connection.execute(advance.returning(archive.c.last_change)).scalar_one()
    rows = [
        {"position": position, "version_id": version_id, "feature_id": feature_id}
        for position, feature_id in enumerate(feature_ids, last - len(feature_ids) + 1)
    ]
    connection.execute(changes.insert(), rows)


def record_instances(connection: sa.Connection, instance_ids: sa.Select[int]) -> None:
    """`record` for every frame of some instances. Before a deletion, call it first."""
    current = sa.select(versions.c.id).where(versions.c.state != "retired")
    theirs = sa.select(*features.c["id", "version_id"]).where(
        features.c.instance_id.in_(instance_ids)
    )
    rows = connection.execute(theirs).all()
    for version_id in connection.scalars(current).all():
        record(
            connection, version_id, sorted(row.id for row in rows if row.version_id == version_id)
        )


def latest(connection: sa.Connection, version_id: int) -> int:
    newest = sa.select(sa.func.max(changes.c.position)).where(changes.c.version_id == version_id)
    return connection.scalar(newest) or 0


def after(
    connection: sa.Connection, version_id: int, position: int, limit: int | None
) -> tuple[list[int], int]:
    """The next changed feature ids, each once and in order, and the position reached."""
    rows = connection.execute(
        sa.select(changes.c.position, changes.c.feature_id)
        .where(changes.c.version_id == version_id, changes.c.position > position)
        .order_by(changes.c.position)
        .limit(limit)
    ).all()
    reached = rows[-1].position if rows else position
    return list(dict.fromkeys(row.feature_id for row in rows)), reached

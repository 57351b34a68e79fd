"""Feature versions. One serves searches; at most one more is being built to replace it."""

from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from haustra.db.engine import Database, Lock
from haustra.db.schema import changes, features, jobs, versions
from haustra.errors import InvalidInputError, ModelError
from haustra.jobs import job_queue

REVISION = 2
"""Raise it when frames come to be measured better, and workers measure stored frames again.

Meanwhile the old version serves and takes new frames, so the two must still be comparable.
"""

_PURGED_AT_ONCE = {features: 200, changes: 5000, jobs: 5000}
_BEFORE_REVISION = "+features"


class VersionState(StrEnum):
    SERVING = "serving"
    BUILDING = "building"
    PAUSED = "paused"
    RETIRED = "retired"
    """Replaced or cancelled. `purge` deletes it in steps, which hold up no other writer."""


UNDER_WAY = versions.c.state.in_([VersionState.BUILDING, VersionState.PAUSED])


@dataclass(frozen=True)
class Version:
    id: int
    model: str
    fingerprint: str | None
    """Names the weights and the revision of the feature code. None until a worker binds it."""
    state: VersionState

    def accepts(self, fingerprint: str) -> bool:
        """Whether features with this fingerprint may join: only the weights must be the same."""
        return self.fingerprint is None or _weights(self.fingerprint) == _weights(fingerprint)


def fingerprint_for(weights: str) -> str:
    """Names everything that decides a frame's features, given the name of the weights."""
    return f"{weights}{_BEFORE_REVISION}{REVISION}"


def _weights(fingerprint: str) -> str:
    return fingerprint.partition(_BEFORE_REVISION)[0]


def all_versions(connection: sa.Connection) -> list[Version]:
    """The serving version, then the one being built if there is one."""
    current = sa.select(versions).where(versions.c.state != VersionState.RETIRED)
    rows = connection.execute(current.order_by(versions.c.id))
    return [Version(row.id, row.model, row.fingerprint, VersionState(row.state)) for row in rows]


def serving(connection: sa.Connection) -> Version:
    return all_versions(connection)[0]


def choose_first_model(database: Database, model: str) -> Version:
    """Follow the setting until a worker has loaded a model; after that only `start` changes it."""
    with database.write(Lock.CATALOGUE) as connection:
        unused = (versions.c.state == VersionState.SERVING) & versions.c.fingerprint.is_(None)
        connection.execute(versions.update().where(unused).values(model=model))
        return serving(connection)


def bind(database: Database, version: Version, fingerprint: str) -> None:
    """Tie a version to the weights that a worker has loaded, or refuse those weights."""
    with database.write() as connection:
        this = (versions.c.id == version.id) & (versions.c.model == version.model)
        first = sa.func.coalesce(versions.c.fingerprint, fingerprint)
        update = versions.update().where(this).values(fingerprint=first)
        bound = connection.scalar(update.returning(versions.c.fingerprint))
        if bound is None or _weights(bound) != _weights(fingerprint):
            raise ModelError(
                f"The model {version.model!r} is not the one that made the archive's features. "
                "Restore it, or run `haustra reindex`"
            )


def start(database: Database, model: str, fingerprint: str) -> Version:
    """Begin or resume building a version. Returns the serving one if that is the same."""
    with database.write(Lock.CATALOGUE) as connection:
        current, *building = all_versions(connection)
        if building and not building[0].accepts(fingerprint):
            raise InvalidInputError(
                f"A reindex with another model ({building[0].model}) is under way. "
                "Finish it, or run `haustra reindex --cancel`"
            )
        if building or current.fingerprint == fingerprint:
            same = building[0] if building else current
            state = VersionState.BUILDING if building else VersionState.SERVING
            # The same weights may have moved to another folder.
            update = versions.update().where(versions.c.id == same.id)
            connection.execute(update.values(model=model, state=state))
            return Version(same.id, model, same.fingerprint, state)
        row = {"model": model, "fingerprint": fingerprint, "state": VersionState.BUILDING}
        new_id = connection.execute(versions.insert().returning(versions.c.id), row).scalar_one()
        job_queue.queue_everything(connection, new_id)
        return Version(new_id, model, fingerprint, VersionState.BUILDING)


def interrupt(database: Database, state: VersionState) -> bool:
    """Make the version being built PAUSED or RETIRED. False if there is none."""
    with database.write(Lock.CATALOGUE) as connection:
        update = versions.update().where(UNDER_WAY).values(state=state)
        return connection.execute(update).rowcount > 0


def promote_if_complete(database: Database, version_id: int) -> bool:
    """Let a built version serve, and drop the old one, once no frame would be lost by it."""
    with database.read() as connection:
        if is_incomplete(connection, version_id):
            return False
    with database.write(Lock.CATALOGUE) as connection:
        if is_incomplete(connection, version_id):
            return False
        built = (versions.c.id == version_id) & (versions.c.state == VersionState.BUILDING)
        if not connection.execute(
            versions.update().where(built).values(state=VersionState.SERVING)
        ).rowcount:
            return False
        old = versions.update().where(versions.c.id != version_id)
        connection.execute(old.values(state=VersionState.RETIRED))
        return True


def is_incomplete(connection: sa.Connection, version_id: int) -> bool:
    """Whether a version has work left, or failed on a frame that is searchable now."""
    ours = features.alias()
    matched = sa.exists().where(
        ours.c.instance_id == features.c.instance_id,
        ours.c.version_id == version_id,
        ours.c.number == features.c.number,
    )
    lost = sa.exists().where(
        features.c.instance_id == jobs.c.instance_id,
        features.c.version_id == serving(connection).id,
        ~matched,
    )
    left = sa.exists().where(jobs.c.version_id == version_id, jobs.c.error.is_(None) | lost)
    return bool(connection.scalar(sa.select(left)))


def purge(database: Database) -> bool:
    """Delete a little of a retired version. False once there is none."""
    with database.read() as connection:
        retired = sa.select(versions.c.id).where(versions.c.state == VersionState.RETIRED)
        if (version_id := connection.scalar(retired)) is None:
            return False
    with database.write() as connection:
        for table, count in _PURGED_AT_ONCE.items():
            [key] = table.primary_key
            some = sa.select(key).where(table.c.version_id == version_id).limit(count)
            if connection.execute(table.delete().where(key.in_(some))).rowcount:
                return True
        connection.execute(versions.delete().where(versions.c.id == version_id))
    return True

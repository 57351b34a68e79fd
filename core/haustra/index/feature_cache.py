"""Reading features that are too large for the index, through Redis where there is one."""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeVar

import redis
import sqlalchemy as sa
from redis.backoff import NoBackoff
from redis.retry import Retry

from haustra.db.engine import Database
from haustra.db.schema import features
from haustra.errors import UnavailableError
from haustra.settings import Settings

log = logging.getLogger(__name__)
T = TypeVar("T")

_KEEP_SECONDS = 900
_OUTAGE_SECONDS = 10


class FeatureCache:
    """A feature never changes under its id, so what is cached is never stale."""

    def __init__(self, settings: Settings, database: Database, archive_uuid: str) -> None:
        self._database = database
        self._prefix = f"haustra:{archive_uuid}"
        self._down_until = 0.0
        self._redis = settings.redis_url and redis.Redis.from_url(
            settings.redis_url.get_secret_value(),
            socket_timeout=0.5,
            socket_connect_timeout=0.5,
            retry=Retry(NoBackoff(), 1),
        )

    def read(self, column: sa.ColumnElement[bytes], ids: Sequence[int]) -> dict[int, bytes]:
        """One column of `features`, by id. Rows that are gone may be missing."""
        if not ids:
            return {}
        keys = {id_: f"{self._prefix}:{column.key}:{id_}" for id_ in ids}
        cached = self._try(lambda client: client.mget(list(keys.values()))) or ()
        found = {i: blob for i, blob in zip(keys, cached, strict=False) if isinstance(blob, bytes)}
        if missing := [id_ for id_ in keys if id_ not in found]:
            wanted = sa.select(features.c.id, column).where(features.c.id.in_(missing))
            with self._database.read() as connection:
                fresh = dict(connection.execute(wanted).all())
            self._try(lambda client: _put(client, {keys[id_]: blob for id_, blob in fresh.items()}))
            found |= fresh
        return found

    def clear(self) -> None:
        """Drop all that is cached of this archive."""
        if not self._redis:
            return
        try:
            keys = self._redis.scan_iter(f"{self._prefix}:*", count=1000)
            while some := [*islice(keys, 1000)]:
                self._redis.delete(*some)
        except redis.RedisError as error:
            raise UnavailableError(f"The feature cache is not available: {error}") from error

    def _try(self, command: Callable[[redis.Redis], T]) -> T | None:
        if not self._redis or time.monotonic() < self._down_until:
            return None
        try:
            return command(self._redis)
        except redis.RedisError as error:
            log.warning("The feature cache is not available: %s", error)
            self._down_until = time.monotonic() + _OUTAGE_SECONDS
            return None


def _put(client: redis.Redis, blobs: dict[str, bytes]) -> None:
    pipeline = client.pipeline(transaction=False)
    for key, blob in blobs.items():
        pipeline.set(key, blob, ex=_KEEP_SECONDS)
    pipeline.execute()

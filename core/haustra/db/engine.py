"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

from haustra.db.driver_errors import LOCKED, MOVE_TO_UTF8, READ_ONLY, explained, sqlstate
from haustra.db.group_commit import GroupCommit
from haustra.errors import InvalidInputError, UnavailableError
from haustra.settings import Settings

Selection = sa.Select[*tuple[Any, ...]]
"""A SELECT with too many columns for their types to be inferred."""

LOCK_SECONDS = 20
"""How long to wait for a lock. A sender must have its answer before it gives up, often at 30 s."""
IDLE_SECONDS = 60
"""How long PostgreSQL lets a writer keep its locks without a word, as a host that died would."""
_SCHEMA_SECONDS = 6 * 3600
"""Both limits, for a migration or a restore and for whoever waits to begin one."""

_OLDEST_SQLITE = (3, 35)
"""The first with RETURNING."""
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "case_sensitive_like=ON",
    "secure_delete=ON",
)
# With these, each end notices within 30 s that the other's machine has gone.
_CLIENT_LIMITS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
_SERVER_KEEPALIVE = (
    "SET LOCAL tcp_keepalives_idle = 10;"
    "SET LOCAL tcp_keepalives_interval = 5;"
    "SET LOCAL tcp_keepalives_count = 4;"
)


class Lock(IntEnum):
    """Keys of PostgreSQL advisory locks. SQLite has one writer at a time, and needs none."""

    ACCOUNTS = 0x4855_00AC
    SCHEMA = 0x4855_0001
    CATALOGUE = 0x4855_0002
    """Held to add patients, studies, instances or feature versions."""
    REFUSALS = 0x4855_0010


class Now(FunctionElement[float]):
    """Unix time by the database's clock, the only one that all machines share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _now_in_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _now_in_postgresql(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


class Database:
    """Nothing outlives a transaction on a PostgreSQL connection, so a pooler may share them out."""

    def __init__(self, settings: Settings) -> None:
        self._embedded = not settings.cluster
        self.engine = _sqlite(settings) if self._embedded else _postgresql(settings)
        # SQLite's busy handler sleeps and retries; our own threads can queue instead.
        self._turn = threading.Lock()
        self.catalogue = GroupCommit(lambda: self.write(Lock.CATALOGUE))

    @contextmanager
    def read(self, *, snapshot: bool = False) -> Iterator[sa.Connection]:
        """A connection whose statements each see all that was committed before them.

        With `snapshot`, which is for PostgreSQL, they all see what the first saw. A reader holds
        up no writer, so it may take as long as it likes.
        """
        with explained(), self.engine.connect() as connection:
            if snapshot:
                connection.execution_options(isolation_level="REPEATABLE READ")
            if not self._embedded:
                connection.exec_driver_sql(_set_local(lock_timeout=LOCK_SECONDS))
            yield connection

    @contextmanager
    def write(
        self, lock: Lock | None = None, *, patience: float | None = None
    ) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends.

        It waits `patience` seconds for a lock, if that differs from the usual limit.
        """
        waiting, idle = patience or LOCK_SECONDS, IDLE_SECONDS
        if lock is Lock.SCHEMA:
            waiting = idle = _SCHEMA_SECONDS
        if self._embedded:
            transaction = self._sqlite_transaction(waiting)
        else:
            transaction = self._postgresql_transaction(lock, waiting, idle)
        with explained(), transaction as connection:
            yield connection

    @contextmanager
    def _sqlite_transaction(self, waiting: float) -> Iterator[sa.Connection]:
        deadline = time.monotonic() + waiting
        if not self._turn.acquire(timeout=waiting):
            raise UnavailableError(LOCKED)
        try:
            with self.engine.begin() as connection:
                left = deadline - time.monotonic()
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {max(round(1000 * left), 1)}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._turn.release()

    @contextmanager
    def _postgresql_transaction(
        self, lock: Lock | None, waiting: float, idle: float
    ) -> Iterator[sa.Connection]:
        opening = _set_local(
            lock_timeout=waiting, idle_in_transaction_session_timeout=idle, tcp_user_timeout=idle
        )
        if lock:
            opening += f"SELECT pg_advisory_xact_lock({lock.value})"
        with self.engine.begin() as connection:
            connection.exec_driver_sql(opening)
            yield connection


def fill_blanks(
    connection: sa.Connection, table: sa.Table, row: sa.Row[Any], values: Mapping[str, Any]
) -> bool:
    """Store those of `values` for which a row has none yet. False if there are none."""
    known = row._mapping
    news = {name: new for name, new in values.items() if new and known[name] in ("", None)}
    if news:
        connection.execute(table.update().where(table.c.id == row.id).values(news))
    return bool(news)


def require_utf8(connection: sa.Connection) -> None:
    """No other encoding of PostgreSQL's holds and compares every patient's name."""
    if connection.dialect.name != "postgresql":
        return
    if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
        raise UnavailableError(f"The database is in {encoding}, and not in UTF8. {MOVE_TO_UTF8}")


def _set_local(**limits: float) -> str:
    """Statements that set limits, in seconds, for one transaction. They go in one round trip."""
    times = "".join(f"SET LOCAL {name} = '{seconds}s';" for name, seconds in limits.items())
    return times + _SERVER_KEEPALIVE


def _sqlite(settings: Settings) -> sa.Engine:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        found = ".".join(map(str, sqlite3.sqlite_version_info))
        raise UnavailableError(
            f"This Python has SQLite {found}, and Haustra needs 3.35 or later. "
            "Use a newer Python or system"
        )
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(settings.data / "haustra.sqlite")),
        connect_args={"isolation_level": None, "timeout": LOCK_SECONDS},
        max_overflow=-1,
        # A connection drops its cache whenever another has written, so they do not take turns.
        pool_use_lifo=True,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(settings: Settings) -> sa.Engine:
    assert settings.database_url
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={**_CLIENT_LIMITS, **url.query}),
            # A prepared statement would stay behind on a connection that PgBouncer hands on.
            connect_args={"client_encoding": "utf8", "prepare_threshold": None},
            pool_pre_ping=True,
            pool_timeout=LOCK_SECONDS,
            hide_parameters=True,
        )
    except (sa.exc.ArgumentError, ValueError):  # Their words may quote the password.
        raise InvalidInputError(
            "HAUSTRA_DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        ) from None

    @sa.event.listens_for(engine, "handle_error")
    def follow_failover(context: sa.engine.ExceptionContext) -> None:
        """Drop the connections to a former primary. New ones may find the present one."""
        if sqlstate(context.original_exception) == READ_ONLY:
            context.is_disconnect = True

    return engine

"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import IntEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

from haustra.errors import UnavailableError
from haustra.group_commit import GroupCommit
from haustra.settings import Settings

Selection = sa.Select[*tuple[Any, ...]]
"""A SELECT with too many columns for their types to be inferred."""

_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "case_sensitive_like=ON",
    "secure_delete=ON",
)


class Lock(IntEnum):
    """Keys of PostgreSQL advisory locks. SQLite has one writer at a time, and needs none."""

    ACCOUNTS = 0x4855_00AC
    SCHEMA = 0x4855_0001
    CATALOGUE = 0x4855_0002
    """Held to add patients, exams, instances or feature versions."""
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
    def __init__(self, settings: Settings) -> None:
        self._embedded = not settings.cluster
        self.engine = _sqlite(settings) if self._embedded else _postgresql(settings)
        # SQLite's busy handler sleeps and retries; our own threads can queue instead.
        self._turn: AbstractContextManager[object] = (
            threading.Lock() if self._embedded else nullcontext()
        )
        self.catalogue = GroupCommit(lambda: self.write(Lock.CATALOGUE))

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection whose statements each see all that was committed before them."""
        with _outages(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, lock: Lock | None = None) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block ends."""
        with self._turn, _outages(), self.engine.begin() as connection:
            if self._embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif lock:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock.value)))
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


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except sa.exc.OperationalError as error:
        cause = str(error.orig).partition("\n")[0]
        raise UnavailableError(f"The database is not available: {cause}") from error
    except sa.exc.TimeoutError as error:
        raise UnavailableError("The database is too busy") from error


def _sqlite(settings: Settings) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(settings.data / "haustra.sqlite")),
        connect_args={"isolation_level": None, "timeout": 30},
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
    return sa.create_engine(
        sa.make_url(settings.database_url.get_secret_value()).set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": 10},
        pool_pre_ping=True,
        hide_parameters=True,
    )

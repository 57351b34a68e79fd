"""Copying all rows between an SQLite file and PostgreSQL, with the ids that come next."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import sqlalchemy as sa

from haustra.db import schema
from haustra.db.engine import Database, Lock
from haustra.errors import InvalidInputError, UnavailableError
from haustra.settings import Settings
from haustra_migrations import upgrade

if TYPE_CHECKING:
    import psycopg

DATABASE_FILE = "haustra.sqlite"

_TABLES = schema.metadata.sorted_tables
_COUNTED = [table for table in _TABLES if table.dialect_options["sqlite"]["autoincrement"]]
_NEVER_EMPTY = schema.archive, schema.versions
_PASSING = schema.workers, schema.login_attempts, schema.refusals
_OTHERS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND usename = session_user AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
)
_AT_WORK = " AND (state <> 'idle' OR state_change > transaction_timestamp())"
_LOOKS = 50
_WATCH_SECONDS = 2
"""A server or a worker turns to the database every second."""


def upgraded(folder: Path) -> Database:
    """The SQLite file in a folder, made or brought up to date."""
    if not (path := folder / DATABASE_FILE).exists():
        path.touch(0o600)
    upgrade(database := Database(Settings.model_construct(data=folder)))
    return database


@contextmanager
def alone_with(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection to an SQLite file that no other process has open, or can open meanwhile."""
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
        try:
            # Each connection to a database in WAL mode holds a shared lock for as long as it lives.
            connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.OperationalError as error:
            raise UnavailableError(f"Stop `haustra serve` first ({error})") from None
        yield connection


def require_unused(connection: sa.Connection) -> None:
    """Refuse a database that holds anything, or, in PostgreSQL, that a server is connected to."""
    for table in _TABLES:
        if table not in (*_NEVER_EMPTY, *_PASSING) and connection.scalar(table.select().limit(1)):
            raise InvalidInputError(
                f"The database is not empty: it has rows in {table.name}. Give a new, empty one"
            )
    if connection.dialect.name == "postgresql":
        _require_alone(connection)


def _require_alone(connection: sa.Connection) -> None:
    others, looks = _OTHERS, _LOOKS
    # A pooler, which gives its clients process ids of its own, keeps connections that nobody uses.
    given = _cursor(connection).connection.info.backend_pid
    if connection.scalar(sa.select(sa.func.pg_backend_pid())) != given:
        others, looks = _OTHERS + _AT_WORK, 1
        connection.execute(sa.select(sa.func.pg_sleep(_WATCH_SECONDS)))
    for _ in range(looks):  # A connection is listed for a moment after it was closed.
        if not connection.scalar(sa.text(others)):
            return
        connection.execute(sa.text("SELECT pg_sleep(0.1), pg_stat_clear_snapshot()"))
    raise UnavailableError(
        "Others are connected to the database. Stop `haustra serve` and `haustra worker`"
    )


def snapshot(database: Database, folder: Path) -> Path:
    """Write all rows as of one moment to a new file in `folder`. It holds up no writer."""
    path = folder / DATABASE_FILE
    if database.engine.dialect.name == "sqlite":
        path.touch(0o600)
        with database.read() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
        return path
    upgraded(folder).engine.dispose()
    with (
        database.read(snapshot=True) as connection,
        closing(sqlite3.connect(path)) as target,
        _failures(),
    ):
        target.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
        _download(_cursor(connection), target)
        target.commit()
    return path


def upload(source: sqlite3.Connection, database: Database) -> None:
    """Fill an unused PostgreSQL database, in one transaction."""
    with database.write(Lock.SCHEMA) as connection, _failures():
        require_unused(connection)
        cursor = _cursor(connection)
        cursor.execute(f"TRUNCATE {', '.join(table.name for table in _TABLES)}")
        for table in _TABLES:
            types, names = _types(cursor, table), _names(table)
            with cursor.copy(f"COPY {table.name} ({names}) FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(types)
                for row in source.execute(f"SELECT {names} FROM {table.name}"):
                    copy.write_row([_storable(value) for value in row])
            [(count,)] = source.execute(f"SELECT count(*) FROM {table.name}")
            if cursor.rowcount != count:
                raise UnavailableError(f"PostgreSQL took only a part of {table.name}")
        given = dict(source.execute("SELECT name, seq FROM sqlite_sequence"))
        for table in _COUNTED:
            following = table.name, given.get(table.name, 0) + 1
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s, false)", following)
        cursor.execute(f"ANALYZE {', '.join(table.name for table in _TABLES)}")


def _download(cursor: "psycopg.Cursor[Any]", target: sqlite3.Connection) -> None:
    # Before the snapshot is taken, so that nothing rewrites a table under it.
    cursor.execute(f"LOCK {', '.join(table.name for table in _TABLES)} IN ACCESS SHARE MODE")
    for table in _TABLES:
        types, names = _types(cursor, table), _names(table)
        insert = f"INSERT INTO {table.name} ({names}) VALUES ({', '.join('?' * len(types))})"
        target.execute(f"DELETE FROM {table.name}")
        with cursor.copy(f"COPY {table.name} ({names}) TO STDOUT (FORMAT binary)") as copy:
            copy.set_types(types)
            target.executemany(insert, copy.rows())
    target.execute("DELETE FROM sqlite_sequence")
    for table in _COUNTED:
        [(sequence,)] = cursor.execute("SELECT pg_get_serial_sequence(%s, 'id')", [table.name])
        [(last,)] = cursor.execute(f"SELECT last_value - (NOT is_called)::int FROM {sequence}")
        target.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, last))


def _cursor(connection: sa.Connection) -> "psycopg.Cursor[Any]":
    """SQLAlchemy has no COPY, which is many times faster than INSERT."""
    return cast("psycopg.Connection[Any]", connection.connection.driver_connection).cursor()


def _names(table: sa.Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.c)


def _types(cursor: "psycopg.Cursor[Any]", table: sa.Table) -> list[int]:
    cursor.execute(f"SELECT {_names(table)} FROM {table.name} LIMIT 0")
    return [column.type_code for column in cursor.description or ()]


def _storable(value: object) -> object:
    """PostgreSQL's text cannot hold a NUL."""
    return value.replace("\0", "\N{REPLACEMENT CHARACTER}") if isinstance(value, str) else value


@contextmanager
def _failures() -> Iterator[None]:
    """PostgreSQL's further lines would quote the row."""
    import psycopg  # Slow to load, and an embedded archive needs none.

    try:
        yield
    except (psycopg.Error, sqlite3.Error) as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(f"The rows could not be copied: {cause}") from None

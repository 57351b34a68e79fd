"""Leaving no deleted row about a person in the database's files.

The tables that describe people are small, and are written anew. Doing so with the whole database
would take in the features too, and stop intake for minutes.
"""

import sqlite3
import time
from contextlib import closing

from haustra.archive import Archive
from haustra.db import schema
from haustra.errors import UnavailableError

_PERSONAL = (
    schema.patients,
    schema.aliases,
    schema.former_ids,
    schema.studies,
    schema.series,
    schema.lesions,
    schema.errands,
    schema.withheld,
    schema.export_exams,
)
_WAIT_MILLISECONDS = 500
"""Others queue behind whatever waits for a long reader, such as a backup."""
_TRIES = 4
_IN_USE = "The database is busy with a long read, perhaps a backup"


def clear(archive: Archive) -> None:
    if archive.settings.cluster:
        _clear_postgresql(archive)
        return
    path = str(archive.database.engine.url.database)
    try:
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database:
            _clear_sqlite(database)
    except sqlite3.OperationalError as error:
        raise UnavailableError(f"The database is not available: {error}") from error


def _clear_sqlite(database: sqlite3.Connection) -> None:
    """`secure_delete` zeroes a row where it lies, but not the copies that its moves left behind."""
    script = "".join(
        f"CREATE TEMP TABLE kept AS SELECT * FROM {table.name}; DELETE FROM {table.name};"
        f"INSERT INTO {table.name} SELECT * FROM kept; DROP TABLE kept;"
        for table in _PERSONAL
    )
    database.executescript(
        "PRAGMA foreign_keys=OFF; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY;"
        f"BEGIN IMMEDIATE; {script} COMMIT; PRAGMA busy_timeout={_WAIT_MILLISECONDS};"
    )
    for _ in range(_TRIES):
        if not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            return
        time.sleep(_WAIT_MILLISECONDS / 1000)
    raise UnavailableError(_IN_USE)


def _clear_postgresql(archive: Archive) -> None:
    """CLUSTER writes a table anew as VACUUM FULL does, but in a transaction with its time limit.

    ANALYZE replaces the sample of names that the planner keeps.
    """
    for table in _PERSONAL:
        with archive.database.write(patience=_WAIT_MILLISECONDS / 1000) as connection:
            connection.exec_driver_sql(f"CLUSTER {table.name} USING {table.primary_key.name}")
            connection.exec_driver_sql(f"ANALYZE {table.name}")

"""From a database driver's error to one that names the cause, and says what to do."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from haustra.errors import DamagedDatabaseError, UnavailableError

# PostgreSQL's SQLSTATE codes.
READ_ONLY = "25006"
_UNTRANSLATABLE = "22P05"
_NO_RIGHT = "42501"
_NO_SCHEMA = "3F000"
_LOCK_TIMEOUT = "55P03"

MOVE_TO_UTF8 = (
    "Create one with `createdb --encoding UTF8 --template template0`, and bring any archive "
    "over with `haustra backup` and `haustra restore --keep-files`"
)
_GRANT = "Make Haustra's role the owner of the database, its schema and its tables"
LOCKED = "The database is locked by another connection. If that lasts, find it and end it"
_WORDS = {
    READ_ONLY: (
        "The database is read-only. Point HAUSTRA_DATABASE_URL at the primary server, or make "
        "this one writable"
    ),
    _NO_RIGHT: "The database refuses: {}. " + _GRANT,
    _NO_SCHEMA: "The database refuses: {}. " + _GRANT,
    _LOCK_TIMEOUT: LOCKED,
}


@contextmanager
def explained() -> Iterator[None]:
    """Raise `UnavailableError` for every failure but those that a statement's values cause."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise UnavailableError("The database is too busy") from error
    except sa.exc.DBAPIError as error:
        if sqlstate(error.orig) == _UNTRANSLATABLE:  # Its own words would quote the character.
            raise UnavailableError(f"The database is not in UTF8. {MOVE_TO_UTF8}") from None
        if isinstance(error, sa.exc.IntegrityError | sa.exc.DataError):
            raise
        raise _unavailable(error.orig) from error


def sqlstate(error: BaseException | None) -> str:
    return getattr(error, "sqlstate", None) or ""


def _unavailable(error: BaseException | None) -> UnavailableError:
    cause, code = str(error).partition("\n")[0], sqlstate(error)  # Further lines may quote a row.
    if type(error) is sqlite3.DatabaseError:
        return DamagedDatabaseError(f"The database is damaged: {cause}. Restore a backup")
    if not code and not isinstance(error, sqlite3.Error):  # No server has answered.
        advice = "Start PostgreSQL, or check HAUSTRA_DATABASE_URL"
        return UnavailableError(f"The database is not available: {cause}. {advice}")
    words = _WORDS.get(code, "The database is not available: {}")
    return UnavailableError(words.format(cause))

"""Adding, changing and removing users."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field
from werkzeug.security import generate_password_hash

from haustra.accounts.owners import account_of_user
from haustra.accounts.principals import (
    USER_ROLES,
    Days,
    Role,
    TokenKind,
    as_time,
    check_name,
    folded,
    in_days,
    lifetime,
    unexpired,
)
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.db.engine import Database, Lock
from haustra.db.revisions import require_revision
from haustra.db.schema import projects, tokens, users
from haustra.errors import InvalidInputError, NotFoundError

MIN_PASSWORD_LENGTH = 12
_MAX_PASSWORD_LENGTH = 1000

_LISTED = sa.select(users, unexpired(users).label("current")).order_by(users.c.name)
# An admin who can log in even when the provider is down, and whose account does not run out.
_LASTING_ADMIN = sa.select(
    sa.exists().where(
        users.c.role == Role.ADMIN, users.c.subject.is_(None), users.c.expires_at.is_(None)
    )
)


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    single_sign_on: bool
    """The provider gives the role, and there is no password."""
    expires_at: datetime | None
    expired: bool
    revision: int
    """Rises with each change to the role, the password or the expiry."""


class Changes(BaseModel):
    """Only what is given changes. Null `days` removes the expiry, and 0 suspends the user."""

    model_config = ConfigDict(extra="forbid")

    role: Role | None = None
    password: str | None = Field(None, repr=False)
    days: Days | None = None
    revision: int | None = Field(None, description="Nothing changes if the user's is another.")


def all_users(database: Database) -> list[User]:
    with database.read() as connection:
        return [_described(row) for row in connection.execute(_LISTED)]


def add_user(
    database: Database, by: Actor, name: str, role: Role, password: str, days: float | None = None
) -> User:
    check_name(name := folded(name))
    _check_role(role)
    values = {"role": role, "password_hash": _hashed(password), "expires_at": in_days(days)}
    with database.write(Lock.ACCOUNTS) as connection:
        if connection.scalar(sa.select(users.c.id).filter_by(name=name)):
            raise InvalidInputError(f"There is already a user called {name}")
        connection.execute(users.insert().values(name=name, **values))
        detail = f"added user {name}: {role}, {lifetime(days)}"
        audit_log.record_in(connection, by, Action.ACCOUNT, detail=detail)
        return _described(_find(connection, name))


def change_user(
    database: Database, by: Actor, name: str, changes: Changes, *, keep_tokens: bool = False
) -> User:
    """A new role or password ends the user's sessions and the API tokens that they made.

    `keep_tokens` is for users who change their own password.
    """
    values: dict[str, Any] = {}
    said = []
    if changes.password is not None:
        values["password_hash"] = _hashed(changes.password)
        said.append("new password")
    with _changing(database, name, changes.revision) as (connection, user):
        if changes.role and changes.role != user.role:
            _check_role(changes.role)
            values["role"] = changes.role
            said.append(f"{user.role} to {changes.role}")
        if values and user.subject:
            raise InvalidInputError("The provider of single sign-on gives this user's role")
        if values or changes.days == 0:
            end_tokens(connection, user.id, sessions_only=keep_tokens)
        if "days" in changes.model_fields_set:
            values["expires_at"] = in_days(changes.days)
            said.append(lifetime(changes.days))
        if values:
            connection.execute(users.update().filter_by(id=user.id).values(values))
            detail = f"changed user {user.name}: {', '.join(said)}"
            audit_log.record_in(connection, by, Action.ACCOUNT, detail=detail)
        return _described(_find(connection, name))


def remove_user(database: Database, by: Actor, name: str, revision: int | None = None) -> None:
    """Their sessions and tokens go with them, and their projects are left to the admins."""
    with _changing(database, name, revision) as (connection, user):
        connection.execute(users.delete().filter_by(id=user.id))
        theirs = projects.update().filter_by(owner=account_of_user(user.id))
        connection.execute(theirs.values(owner=""))
        audit_log.record_in(connection, by, Action.ACCOUNT, detail=f"removed user {user.name}")


def end_tokens(connection: sa.Connection, user_id: int, *, sessions_only: bool = False) -> None:
    theirs = tokens.delete().filter_by(user_id=user_id)
    connection.execute(theirs.filter_by(kind=TokenKind.SESSION) if sessions_only else theirs)


def normalised(password: str) -> str:
    """Keyboards differ in how they compose accents (NIST SP 800-63B 5.1.1.2)."""
    return unicodedata.normalize("NFKC", password)


@contextmanager
def _changing(
    database: Database, name: str, revision: int | None
) -> Iterator[tuple[sa.Connection, sa.Row[Any]]]:
    with database.write(Lock.ACCOUNTS) as connection:
        had_admin = connection.scalar(_LASTING_ADMIN)
        user = _find(connection, name)
        require_revision("user", user.revision, revision)
        yield connection, user
        if had_admin and not connection.scalar(_LASTING_ADMIN):
            raise InvalidInputError(
                "This is the last admin with a password and no expiry. Add another first"
            )


def _find(connection: sa.Connection, name: str) -> sa.Row[Any]:
    if user := connection.execute(_LISTED.filter_by(name=folded(name))).first():
        return user
    raise NotFoundError("There is no such user")


def _described(row: sa.Row[Any]) -> User:
    expiry = as_time(row.expires_at)
    single_sign_on = row.subject is not None
    return User(row.name, Role(row.role), single_sign_on, expiry, not row.current, row.revision)


def _check_role(role: Role) -> None:
    if role not in USER_ROLES:
        raise InvalidInputError(f"Only a token can have the {role} role")


def _hashed(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= _MAX_PASSWORD_LENGTH:
        raise InvalidInputError(
            f"A password needs at least {MIN_PASSWORD_LENGTH} characters, "
            f"and at most {_MAX_PASSWORD_LENGTH:,}"
        )
    return generate_password_hash(normalised(password))

"""Users and tokens. Only hashes of their secrets are stored."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import sqlalchemy as sa
from werkzeug.security import check_password_hash, generate_password_hash

from haustra.audit import Actor, ActorKind
from haustra.database import Database, Now
from haustra.errors import InvalidInputError, NotFoundError
from haustra.schema import tokens, users

MIN_PASSWORD_LENGTH = 12
_NAME = re.compile(r"\w[\w .@'+-]{0,63}")


class Role(StrEnum):
    CLINICIAN = "clinician"
    RESEARCHER = "researcher"
    ADMIN = "admin"


class Kind(StrEnum):
    """What a token is for. It is good for nothing else."""

    API = "api"
    SESSION = "session"
    LINK = "link"
    """Exchanged, once, for a session."""


@dataclass(frozen=True)
class Principal(Actor):
    name: str
    role: Role
    user_id: int | None = None


def save_user(database: Database, name: str, role: Role, password: str) -> None:
    """Add a user, or replace one's role and password, which ends their sessions."""
    _check_name(name)
    if len(password) < MIN_PASSWORD_LENGTH:
        raise InvalidInputError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters")
    row = {"name": name.casefold(), "role": role, "password_hash": generate_password_hash(password)}
    with database.write() as connection:
        connection.execute(users.delete().where(users.c.name == row["name"]))
        connection.execute(users.insert(), row)


def remove_user(database: Database, name: str) -> None:
    with database.write() as connection:
        if not connection.execute(users.delete().where(users.c.name == name.casefold())).rowcount:
            raise NotFoundError(f"There is no user called {name}")


def all_users(database: Database) -> list[Principal]:
    with database.read() as connection:
        rows = connection.execute(sa.select(users).order_by(users.c.name))
        return [Principal(row.name, Role(row.role), row.id) for row in rows]


def check_password(database: Database, name: str, password: str) -> Principal | None:
    if not _NAME.fullmatch(name):
        return None
    with database.read() as connection:
        user = connection.execute(sa.select(users).where(users.c.name == name.casefold())).first()
    # An unknown name takes as long as a wrong password, so that timing reveals no names.
    right = check_password_hash(user.password_hash if user else _decoy_hash(), password)
    return Principal(user.name, Role(user.role), user.id) if user and right else None


def issue_token(
    database: Database, principal: Principal, kind: Kind, seconds: float | None = None
) -> str:
    _check_name(principal.name)
    token = f"hst_{secrets.token_urlsafe(32)}"
    expiry = None if seconds is None else Now() + seconds
    with database.write() as connection:
        connection.execute(tokens.delete().where(tokens.c.expires_at < Now()))
        insert = tokens.insert().values(created_at=Now(), expires_at=expiry)
        row = {"name": principal.name, "role": principal.role, "user_id": principal.user_id}
        connection.execute(insert, row | {"sha256": _digest(token), "kind": kind})
    return token


def check_token(database: Database, token: str, kind: Kind) -> Principal | None:
    with database.read() as connection:
        row = connection.execute(sa.select(tokens).where(_valid(token, kind))).first()
    actor = ActorKind.TOKEN if kind is Kind.API else ActorKind.USER
    return Principal(row.name, Role(row.role), row.user_id, kind=actor) if row else None


def spend_token(database: Database, token: str, kind: Kind) -> Principal | None:
    """Check a token and end it, in one step."""
    with database.write() as connection:
        row = connection.execute(
            tokens.delete().where(_valid(token, kind)).returning(tokens)
        ).first()
    return Principal(row.name, Role(row.role), row.user_id) if row else None


def api_tokens(database: Database) -> list[sa.Row[str, str, float, float | None]]:
    """The `name`, `role`, `created_at` and `expires_at` of each API token."""
    listed = sa.select(tokens.c.name, tokens.c.role, tokens.c.created_at, tokens.c.expires_at)
    with database.read() as connection:
        return list(
            connection.execute(listed.where(tokens.c.kind == Kind.API).order_by(tokens.c.id))
        )


def revoke_api_tokens(database: Database, name: str) -> None:
    with database.write() as connection:
        named = tokens.delete().where(tokens.c.kind == Kind.API, tokens.c.name == name)
        if not connection.execute(named).rowcount:
            raise NotFoundError(f"There is no token called {name}")


def _valid(token: str, kind: Kind) -> sa.ColumnElement[bool]:
    current = tokens.c.expires_at.is_(None) | (tokens.c.expires_at > Now())
    return sa.and_(tokens.c.sha256 == _digest(token), tokens.c.kind == kind, current)


def _digest(token: str) -> str:
    # A token holds 256 random bits, so a fast hash is enough.
    return hashlib.sha256(token.encode()).hexdigest()


@cache
def _decoy_hash() -> str:
    return generate_password_hash(secrets.token_hex())


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidInputError("A name is 1 to 64 letters, digits, spaces or . @ ' + - _")

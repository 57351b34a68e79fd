"""The secrets behind API calls, sessions and one-time links."""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from haustra.accounts.owners import account_for_token
from haustra.accounts.principals import (
    Principal,
    Role,
    TokenKind,
    as_time,
    check_name,
    in_days,
    lifetime,
    unexpired,
)
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor, ActorKind
from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import tokens, users
from haustra.errors import NotFoundError, StaleError, UnavailableError

TOKEN_DAYS = 365
_USE_SECONDS = 30
"""A token's use is noted no more often than this, so that few requests write."""

_VOUCHED_FOR = users.c.vouched_until.is_(None) | (users.c.vouched_until > Now())
_CURRENT = unexpired(tokens) & unexpired(users) & _VOUCHED_FOR
_PRESENTED = (tokens.c.sha256 == sa.bindparam("digest")) & (tokens.c.kind == sa.bindparam("as"))
_CHECK = (
    sa.select(
        *tokens.c["id", "name", "role", "user_id", "account", "used_at"],
        (Now() - sa.func.coalesce(tokens.c.used_at, tokens.c.created_at)).label("idle"),
    )
    .outerjoin(users)
    .where(_PRESENTED, _CURRENT)
)


@dataclass(frozen=True)
class ApiToken:
    id: int
    name: str
    role: Role
    owner: str | None
    """The user who made it. It ends with their account."""
    created_at: datetime
    used_at: datetime | None
    expires_at: datetime | None
    expired: bool


def issue_token(
    database: Database, principal: Principal, kind: TokenKind, seconds: float | None = None
) -> str:
    with database.write(Lock.ACCOUNTS) as connection:
        return _insert(connection, principal, kind, None if seconds is None else Now() + seconds)[1]


def create_api_token(
    database: Database, by: Actor, name: str, role: Role, days: float | None
) -> tuple[int, str]:
    """The new token's id, and its secret, which cannot be had again."""
    holder = Principal(name, role, by.user_id if isinstance(by, Principal) else None)
    with database.write(Lock.ACCOUNTS) as connection:
        id_, secret = _insert(connection, holder, TokenKind.API, in_days(days))
        detail = f"created token {id_} ({name}): {role}, {lifetime(days)}"
        audit_log.record_in(connection, by, Action.ACCOUNT, detail=detail)
    return id_, secret


def check_token(
    database: Database,
    token: str,
    kind: TokenKind,
    *,
    address: str = "",
    idle_seconds: float | None = None,
    in_use: bool = True,
) -> Principal | None:
    """Whose token it is. A request that is not `in_use` does not put off the idle expiry."""
    with database.read() as connection:
        row = connection.execute(_CHECK, {"digest": _digest(token), "as": kind.value}).first()
    if row is None or (idle_seconds and row.idle > idle_seconds):
        return None
    if in_use and (row.used_at is None or row.idle > _USE_SECONDS):
        # A full disk must not hide the status that reports it.
        with suppress(UnavailableError), database.write() as connection:
            connection.execute(tokens.update().filter_by(id=row.id).values(used_at=Now()))
    actor = ActorKind.TOKEN if kind is TokenKind.API else ActorKind.USER
    return Principal(
        row.name, Role(row.role), row.user_id, row.account, kind=actor, address=address
    )


def spend_token(database: Database, token: str, kind: TokenKind) -> Principal | None:
    """Check a token and end it, in one step."""
    spend = tokens.delete().where(_PRESENTED, unexpired(tokens)).returning(tokens)
    with database.write() as connection:
        row = connection.execute(spend, {"digest": _digest(token), "as": kind.value}).first()
    return Principal(row.name, Role(row.role), row.user_id) if row else None


def api_tokens(database: Database) -> list[ApiToken]:
    """Oldest first. An expired token stays listed until it is revoked."""
    current = _CURRENT.label("current")
    listed = sa.select(tokens, users.c.name.label("owner"), current).outerjoin(users)
    with database.read() as connection:
        rows = connection.execute(
            listed.where(tokens.c.kind == TokenKind.API).order_by(tokens.c.id)
        )
        return [
            ApiToken(
                id=row.id,
                name=row.name,
                role=Role(row.role),
                owner=row.owner,
                created_at=datetime.fromtimestamp(row.created_at, UTC),
                used_at=as_time(row.used_at),
                expires_at=as_time(row.expires_at),
                expired=not row.current,
            )
            for row in rows
        ]


def revoke_api_tokens(database: Database, by: Actor, which: str | int) -> None:
    """End every token of a name, or the one with an id."""
    named = tokens.c.id == which if isinstance(which, int) else tokens.c.name == which
    revoke = tokens.delete().where(tokens.c.kind == TokenKind.API, named)
    with database.write() as connection:
        if not (ended := connection.execute(revoke.returning(tokens.c.id, tokens.c.name)).all()):
            raise NotFoundError("There is no such token")
        for id_, name in ended:
            audit_log.record_in(
                connection, by, Action.ACCOUNT, detail=f"revoked token {id_} ({name})"
            )


def _insert(
    connection: sa.Connection,
    holder: Principal,
    kind: TokenKind,
    expiry: sa.ColumnElement[float] | None,
) -> tuple[int, str]:
    check_name(holder.name)
    # The request that asks for it was admitted before the lock was taken.
    role = Role.ADMIN if kind is TokenKind.API else holder.role
    owner = sa.exists().where(users.c.id == holder.user_id, users.c.role == role)
    if holder.user_id and not connection.scalar(sa.select(owner)):
        raise StaleError("The user has just been changed or removed")
    secret = f"hst_{secrets.token_urlsafe(32)}"
    connection.execute(tokens.delete().where(tokens.c.kind != TokenKind.API, ~unexpired(tokens)))
    insert = tokens.insert().values(created_at=Now(), expires_at=expiry).returning(tokens.c.id)
    row = {"name": holder.name, "role": holder.role, "user_id": holder.user_id, "kind": kind}
    row["account"] = account_for_token(connection, holder.name)
    return connection.execute(insert, row | {"sha256": _digest(secret)}).scalar_one(), secret


def _digest(token: str) -> str:
    # A token holds 256 random bits, so a fast hash is enough.
    return hashlib.sha256(token.encode()).hexdigest()

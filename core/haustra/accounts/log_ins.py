"""Deciding who has logged in: by password, or by the word of a provider of single sign-on."""

import hashlib
import hmac
import re
import secrets
from functools import cache

import sqlalchemy as sa
from werkzeug.security import check_password_hash, generate_password_hash

from haustra.accounts.attempts import Attempt, network
from haustra.accounts.principals import NAME, Principal, Role, folded, unexpired
from haustra.accounts.users import end_tokens, normalised
from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import tokens, users
from haustra.errors import TooManyAttemptsError

VOUCHED_DAYS = 7
"""A provider tells of a changed role only at a log-in, so its word holds no longer than this."""

_USER = sa.select(users, unexpired(users).label("current"))


def log_in(
    archive: Archive, name: str, password: str, address: str, browser: str | None = None
) -> Principal | None:
    """The user, if the password is right. `browser` names one that they have logged in from."""
    database, name = archive.database, folded(name)
    with database.read() as connection:
        user = connection.execute(_USER.filter_by(name=name)).first()
    # What was typed as a name may be a password, so it is kept nowhere.
    who = Actor(user.name if user else "(unknown name)", address=address)
    account = hmac.digest(archive.identity.secret_key.encode(), f"user {name}".encode(), "sha256")
    attempt = Attempt(f"{'known ' if browser else ''}{account.hex()}", browser or network(address))
    try:
        attempt.begin(database)
    except TooManyAttemptsError:
        audit_log.record(database, who, Action.DENIED, detail="too many wrong passwords")
        raise
    # An unknown name takes as long as a wrong password, so that timing reveals no names.
    stored = (user.password_hash if user else "") or _decoy_hash()
    right = check_password_hash(stored, normalised(password))
    with database.read() as connection:
        # Hashing takes long enough for the password to be changed meanwhile.
        user = connection.execute(_USER.filter_by(name=name, password_hash=stored)).first()
    if not (user and right and user.current):
        detail = "expired" if user and right else ""
        audit_log.record(database, who, Action.FAILED_LOG_IN, detail=detail)
        return None
    attempt.succeed(database)
    return Principal(user.name, Role(user.role), user.id, address=address)


def log_in_from_provider(
    database: Database, subject: str, name: str, role: Role | None, address: str
) -> Principal | None:
    """The user whom a provider vouches for, added or brought up to date. None without a role.

    Users are known by `subject` alone, so a name at the provider takes over no account.
    """
    with database.write(Lock.ACCOUNTS) as connection:
        user = connection.execute(_USER.filter_by(subject=subject)).first()
        name = user.name if user else _free_name(connection, name, subject)
        who = Actor(name, address=address)
        if user and user.role != role:
            end_tokens(connection, user.id)
        if role is None or (user and not user.current):
            detail = f"single sign-on: {'expired' if role else 'no role'}"
            audit_log.record_in(connection, who, Action.FAILED_LOG_IN, detail=detail)
            return None
        vouched = {"vouched_until": Now() + VOUCHED_DAYS * 86400}
        if user and user.role == role:
            # A log-in is no edit, so it must not make an admin's open form stale.
            renewal = users.update().filter_by(id=user.id).values(revision=users.c.revision)
            connection.execute(renewal.values(vouched))
            return Principal(name, role, user.id, address=address)
        new = users.insert().values(name=name, subject=subject, password_hash="")
        save = users.update().filter_by(id=user.id) if user else new
        save = save.values(role=role, **vouched)
        user_id = connection.execute(save.returning(users.c.id)).scalar_one()
        audit_log.record_in(
            connection, who, Action.ACCOUNT, detail=f"single sign-on gave role {role}"
        )
        return Principal(name, role, user_id, address=address)


def _free_name(connection: sa.Connection, wanted: str, subject: str) -> str:
    """A token's name is not free either: its replacement would join the user's account."""
    name = re.sub(r"^\W+|[^\w .@'+-]", "", folded(wanted)).strip()
    taken = sa.union(sa.select(users.c.name), sa.select(tokens.c.name))
    if NAME.fullmatch(name) and name not in map(str.casefold, connection.scalars(taken).all()):
        return name
    return f"{name[:50] or 'user'}+{hashlib.sha256(subject.encode()).hexdigest()[:10]}"


@cache
def _decoy_hash() -> str:
    return generate_password_hash(secrets.token_hex())

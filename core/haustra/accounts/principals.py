"""Who a request comes from, and what users and tokens have in common."""

import re
import unicodedata
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from haustra.audit.audit_log import Actor
from haustra.db.engine import Now
from haustra.errors import InvalidInputError

NAME = re.compile(r"\w[\w .@'+-]{0,63}")
MOST_DAYS = 36_500
Days = Annotated[float, Field(ge=0, le=MOST_DAYS, description="From now until it expires.")]


class Role(StrEnum):
    CLINICIAN = "clinician"
    RESEARCHER = "researcher"
    ADMIN = "admin"
    MONITOR = "monitor"
    """For tokens alone. It reads counts and metrics."""


USER_ROLES = Role.CLINICIAN, Role.RESEARCHER, Role.ADMIN


class TokenKind(StrEnum):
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
    """The user, or the user who made the token. The token ends with their account."""
    account: str = field(default="", compare=False)
    """The key under which the holder of a checked token owns things. See `owners`."""


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InvalidInputError("A name is 1 to 64 letters, digits, spaces or . @ ' + - _")


def folded(name: str) -> str:
    """A user's name as it is stored, however it was typed."""
    return unicodedata.normalize("NFKC", name.casefold()).strip()


def in_days(days: float | None) -> sa.ColumnElement[float] | None:
    if days is not None and not 0 <= days <= MOST_DAYS:
        raise InvalidInputError(f"An expiry is 0 to {MOST_DAYS:,} days away")
    return None if days is None else Now() + days * 86400


def lifetime(days: float | None) -> str:
    return "no expiry" if days is None else f"expiry in {days:g} days"


def unexpired(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.expires_at.is_(None) | (table.c.expires_at > Now())


def as_time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)

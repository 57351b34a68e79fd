"""The life of an export, and where its files lie."""

from enum import StrEnum
from pathlib import Path

import sqlalchemy as sa

from haustra.db.schema import exports
from haustra.settings import Settings


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    IN_REVIEW = "in_review"
    """It is packed, but only an admin's review may see it."""
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"
    """It held a patient who has since opted out, or data that was deleted or corrected."""
    EXPIRED = "expired"


NAME_BYTES = 8
"""An export's name is this many random bytes, in hex. Folders of other names are left alone."""
UNDER_WAY = exports.c.state.in_([State.QUEUED, State.RUNNING])
ON_SERVER = UNDER_WAY | (exports.c.state.in_([State.IN_REVIEW, State.DONE]) & exports.c.served)


def root(settings: Settings) -> Path:
    """Holds a folder for each export that is on the server, under its name."""
    return settings.data / "exports"


def end(
    connection: sa.Connection, which: sa.ColumnElement[bool], state: State, remark: str = ""
) -> int:
    """End some of the exports that are on the server, and count them. Their jobs stop by it."""
    ending = exports.update().where(ON_SERVER, which)
    return connection.execute(ending.values(state=state, remark=remark, lease=None)).rowcount

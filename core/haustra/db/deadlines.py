"""Times in the database until which something is held or waits."""

import sqlalchemy as sa

from haustra.db.engine import Now

_SLACK_SECONDS = 60
"""A clock that is corrected by less than this takes no lease from a living process."""


def has_passed(
    deadline: sa.ColumnElement[float], longest_seconds: float | sa.ColumnElement[float]
) -> sa.ColumnElement[bool]:
    """Of a deadline that is never set more than `longest_seconds` ahead.

    One that lies further ahead was set before the clock was put back, and counts as passed.
    """
    return (deadline <= Now()) | (deadline > Now() + longest_seconds + _SLACK_SECONDS)

"""When a study took place, as a number YYYYMMDDHHMMSS.

A header may give no time, or no date. A study is earlier than another only if its latest possible
moment is before the other's earliest.
"""

UNDATED = 99999999999999


def earliest_datetime(date: str, time: str) -> int:
    return int(date + (time or "000000")) if date else 0


def latest_datetime(date: str, time: str) -> int:
    return int(date + (time or "235959")) if date else UNDATED

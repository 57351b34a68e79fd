"""What stands for a patient, a UID and a date in a project's exports.

Each is an HMAC under the project's secret: the same in all its exports, and of no use for
linking two projects, or for trying out a list of known IDs.
"""

import base64
import hmac
import json
import secrets
import uuid
from dataclasses import dataclass, field
from datetime import date, timedelta

from haustra.errors import InvalidInputError

OLDEST = 90
"""So few are older that their age would single them out, so all of them are given this one."""
SHIFTS = range(366, 3653)
"""Days by which a patient's dates may move back: from one year to ten."""

_SECRET_BYTES = 32
_FIRST_YEAR = 1880
"""Devices write earlier dates to mean none."""


def new_secret() -> bytes:
    return secrets.token_bytes(_SECRET_BYTES)


@dataclass(frozen=True)
class Pseudonyms:
    """`kind` names a sort of thing, such as "patient", and `key` one of them in the archive."""

    secret: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.secret) < _SECRET_BYTES:
            raise InvalidInputError(f"A project's secret has at least {_SECRET_BYTES} bytes.")

    def name(self, kind: str, *key: str | int) -> str:
        """17 capitals and digits. The first is the kind's letter, so none reads as a number."""
        return kind[0].upper() + base64.b32encode(self._digest("name", kind, *key)[:10]).decode()

    def uid(self, kind: str, *key: str | int) -> str:
        """A UID under 2.25 (PS3.5 B.2), which names no organisation, device or time."""
        return f"2.25.{uuid.UUID(bytes=self._digest('uid', kind, *key)[:16], version=4).int}"

    def fraction(self, kind: str, *key: str | int) -> float:
        """Evenly spread from 0 up to 1."""
        return (int.from_bytes(self._digest("fraction", kind, *key)[:8]) >> 11) / (1 << 53)

    def shifted(self, day: str, *patient: str | int) -> date | None:
        """A YYYYMMDD day, moved by the one shift of the patient with this key; None if no date."""
        days = SHIFTS[int(self.fraction("shift", *patient) * len(SHIFTS))]
        return true - timedelta(days) if (true := _date(day)) else None

    def _digest(self, *parts: str | int) -> bytes:
        # JSON keeps ("ab", "c") apart from ("a", "bc").
        return hmac.digest(self.secret, json.dumps([*map(str, parts)]).encode(), "sha256")


def age(birth_date: str, day: str) -> int | None:
    """Whole years between two true YYYYMMDD days, at most `OLDEST`; None if they give no age."""
    born, then = _date(birth_date), _date(day)
    if born is None or then is None or then < born:
        return None
    return min(then.year - born.year - ((then.month, then.day) < (born.month, born.day)), OLDEST)


def _date(day: str) -> date | None:
    try:
        found = date.fromisoformat(day)
    except ValueError:
        return None
    return found if found.year >= _FIRST_YEAR else None

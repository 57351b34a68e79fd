"""What clinicians said of a match. Each verdict is kept, and a pair's newest one stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

import sqlalchemy as sa

from haustra.catalog import FrameKey
from haustra.database import Now
from haustra.errors import InvalidInputError
from haustra.schema import verdicts

_PAIR = verdicts.c["first_instance_id", "first_number", "second_instance_id", "second_number"]


class Judgement(StrEnum):
    SAME_LESION = "same-lesion"
    WRONG_MATCH = "wrong-match"


@dataclass(frozen=True)
class Verdict:
    judgement: Judgement
    actor: str
    at: datetime


def record(
    connection: sa.Connection, a: FrameKey, b: FrameKey, judgement: Judgement, actor: str
) -> None:
    if a == b:
        raise InvalidInputError("A frame cannot be judged against itself")
    pair = dict(zip(_PAIR.keys(), _in_order(a, b), strict=True))
    connection.execute(verdicts.insert().values(at=Now(), judgement=judgement, actor=actor), pair)


def of_pairs(
    connection: sa.Connection, pairs: Sequence[tuple[FrameKey, FrameKey]]
) -> list[list[Verdict]]:
    """Each pair's verdicts, newest first, whichever way round the pair was judged."""
    keys = [_in_order(*pair) for pair in pairs]
    wanted = (
        sa.select(*verdicts.c["judgement", "actor", "at"], *_PAIR)
        .where(verdicts.c.first_instance_id.in_({key[0] for key in keys}))
        .order_by(verdicts.c.id.desc())
    )
    found: dict[tuple[int, ...], list[Verdict]] = {}
    for judgement, actor, at, *key in connection.execute(wanted):
        verdict = Verdict(Judgement(judgement), actor, datetime.fromtimestamp(at, UTC))
        found.setdefault(tuple(key), []).append(verdict)
    return [found.get(key, []) for key in keys]


def _in_order(a: FrameKey, b: FrameKey) -> tuple[int, ...]:
    return *min(a, b), *max(a, b)

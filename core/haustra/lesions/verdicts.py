"""What clinicians said of a match. A pair's newest verdict stands, and its lesions follow it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import product

import sqlalchemy as sa

from haustra import lesions
from haustra.catalog.lookup import FrameKey, find_frame, find_study
from haustra.catalog.study_datetime import earliest_datetime
from haustra.db.engine import Now
from haustra.db.schema import verdicts
from haustra.errors import InvalidInputError, StaleError
from haustra.lesions import Lesion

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
) -> list[Lesion]:
    """Returns the lesions that a wrong match has taken out of their links."""
    if a == b:
        raise InvalidInputError("A frame cannot be judged against itself")
    row = verdicts.insert().values(at=Now(), judgement=judgement, actor=actor)
    connection.execute(row, _columns(a, b))
    return _unlink(connection, a, b) if judgement is Judgement.WRONG_MATCH else []


def take_back(connection: sa.Connection, a: FrameKey, b: FrameKey, actor: str) -> list[Lesion]:
    """Remove what one person said of a pair. Returns the lesions that lose their link by it."""
    confirmed = _is_confirmed(connection, [(a, b)])
    if not connection.execute(verdicts.delete().filter_by(**_columns(a, b), actor=actor)).rowcount:
        raise StaleError("You have given no verdict on these frames")
    if confirmed and not _is_confirmed(connection, [(a, b)]):
        return _unlink(connection, a, b)
    return []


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


def _unlink(connection: sa.Connection, a: FrameKey, b: FrameKey) -> list[Lesion]:
    """Part each lesion on one frame from the one on the other that it is linked to."""
    frames = [find_frame(connection, key).frame(key.number) for key in (a, b)]
    on_a, on_b = lesions.lesions_of_frames(connection, frames)
    parted = []
    for lesion in on_a:
        site = {other.id for other in lesion.linked}
        for other in on_b:
            if other.id in site:
                parted += _part(connection, lesion, other)
    return parted


def _part(connection: sa.Connection, one: Lesion, other: Lesion) -> list[Lesion]:
    """The later of the two leaves their site, and is the first of those returned.

    A lesion of a still later study may have joined through either, so it stays linked only to one
    with which a verdict of "same lesion" ties it.
    """
    site = [one, *(lesions.find_lesion(connection, linked.id) for linked in one.linked)]
    site.sort(key=lambda lesion: _place(connection, lesion))
    ids = [lesion.id for lesion in site]
    first_to_leave = max(ids.index(one.id), ids.index(other.id))
    for lesion in site[first_to_leave:]:
        lesions.unlink(connection, lesion.id)
    parted = [site[first_to_leave]]
    for place in range(first_to_leave + 1, len(site)):
        lesion = site[place]
        ties = [each for each in site[:place] if _are_confirmed(connection, lesion, each)]
        if ties:
            lesions.link(connection, lesion.id, ties[-1].id)
        else:
            parted.append(lesion)
    return parted


def _place(connection: sa.Connection, lesion: Lesion) -> tuple[int, int]:
    study = find_study(connection, lesion.exam_id)
    return earliest_datetime(study.study_date, study.study_time), study.id


def _are_confirmed(connection: sa.Connection, one: Lesion, other: Lesion) -> bool:
    def keys(lesion: Lesion) -> list[FrameKey]:
        marks = lesion.frames
        return [FrameKey(find_frame(connection, m.frame).id, m.frame_number) for m in marks]

    return _is_confirmed(connection, list(product(keys(one), keys(other))))


def _is_confirmed(connection: sa.Connection, pairs: Sequence[tuple[FrameKey, FrameKey]]) -> bool:
    """Whether the newest verdict on any of the pairs is "same lesion"."""
    standing = [said[0] for said in of_pairs(connection, pairs) if said]
    if not standing:
        return False
    return max(standing, key=lambda verdict: verdict.at).judgement is Judgement.SAME_LESION


def _columns(a: FrameKey, b: FrameKey) -> dict[str, int]:
    return dict(zip(_PAIR.keys(), _in_order(a, b), strict=True))


def _in_order(a: FrameKey, b: FrameKey) -> tuple[int, ...]:
    return *min(a, b), *max(a, b)

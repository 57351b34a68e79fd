"""The frames of earlier studies that clinicians confirmed to show a study's lesions."""

from collections.abc import Iterator

import sqlalchemy as sa

from haustra.catalog.lookup import FrameKey
from haustra.catalog.study_datetime import earliest_datetime, latest_datetime
from haustra.db.schema import instances, lesion_frames, lesions, series
from haustra.db.schema import verdicts as verdict_rows
from haustra.errors import InvalidInputError
from haustra.lesions import verdicts
from haustra.pacs.results.sources import Source, read_sources

_Pair = tuple[FrameKey, FrameKey]
_NONE = (
    "No earlier exam of this patient is confirmed to show the same lesion. Answer “Same lesion” "
    "on a result, or link two lesions"
)


def confirmed_frames(connection: sa.Connection, study_id: int) -> tuple[list[Source], str]:
    """The newest study's frames first, and why others are left out. Raises if there are none."""
    pairs = _confirmed_pairs(connection, study_id)
    objections = [own.objection or prior.objection for own, prior in pairs]
    objection = next(filter(None, objections), "")
    fit = {one for pair, bad in zip(pairs, objections, strict=True) if not bad for one in pair}
    if not fit:
        raise InvalidInputError(objection or _NONE)
    return sorted(fit, key=_place), objection


def _place(source: Source) -> tuple[int, int, int, FrameKey]:
    study = source.filing
    moment = earliest_datetime(study.date, study.time)
    return -moment, study.study_id, source.instance_number or 0, source.frame


def _confirmed_pairs(connection: sa.Connection, study_id: int) -> list[tuple[Source, Source]]:
    """Each is a frame of the study, and one of a strictly earlier study of the same patient.

    A pair's newest verdict stands, also against a link between its frames' lesions.
    """
    linked = set(_linked(connection, study_id))
    pairs = sorted(linked.union(_judged(connection, study_id)))
    confirmed = [
        pair
        for pair, said in zip(pairs, verdicts.of_pairs(connection, pairs), strict=True)
        if not said or said[0].judgement is verdicts.Judgement.SAME_LESION
    ]
    sources = read_sources(connection, {frame for pair in confirmed for frame in pair})
    found = [(sources[a], sources[b]) for a, b in confirmed if a in sources and b in sources]
    return [(own, other) for own, other in found if _is_prior(other, own)]


def _is_prior(other: Source, own: Source) -> bool:
    then, now = other.filing, own.filing
    earlier = latest_datetime(then.date, then.time) < earliest_datetime(now.date, now.time)
    return earlier and then.patient_key == now.patient_key


def _judged(connection: sa.Connection, study_id: int) -> Iterator[_Pair]:
    of_study = sa.select(instances.c.id).join(series).where(series.c.study_id == study_id)
    first = verdict_rows.c["first_instance_id", "first_number"]
    second = verdict_rows.c["second_instance_id", "second_number"]
    for own, other in (first, second), (second, first):
        for row in connection.execute(sa.select(*own, *other).where(own[0].in_(of_study))):
            yield FrameKey(*row[:2]), FrameKey(*row[2:])


def _linked(connection: sa.Connection, study_id: int) -> Iterator[_Pair]:
    own, other = lesions.alias(), lesions.alias()
    here, there = lesion_frames.alias(), lesion_frames.alias()
    same_site = own.join(other, (other.c.site == own.c.site) & (other.c.id != own.c.id))
    marked = same_site.join(here, here.c.lesion_id == own.c.id)
    marked = marked.join(there, there.c.lesion_id == other.c.id)
    wanted = sa.select(*here.c["instance_id", "number"], *there.c["instance_id", "number"])
    for row in connection.execute(wanted.select_from(marked).where(own.c.study_id == study_id)):
        yield FrameKey(*row[:2]), FrameKey(*row[2:])

"""Finding the one lesion of an exam that a row's specimen came from."""

from collections.abc import Sequence
from dataclasses import dataclass

from haustra.lesions import Lesion
from haustra.pathology.reading import LabRow
from haustra.pathology.records import Column, Outcome, Refusal
from haustra.pathology.wording import bare_label, is_upper_tract, segments_named

_FIRST_JARS = "", "a", "1"


@dataclass(frozen=True)
class Match:
    lesion: Lesion
    basis: str


def find_lesion(row: LabRow, lesions: Sequence[Lesion], *, alone: bool) -> Match | Refusal:
    """Among an exam's lesions. `alone` says that no other row of the file is about the exam.

    A jar's label is never taken for a lesion's number: jar 1 may hold a biopsy of something else.
    """
    if not lesions:
        return Refusal(Outcome.UNMATCHED, "The exam has no lesions yet")
    number, jar = bare_label(row.values[Column.LESION]), bare_label(row.values[Column.SPECIMEN])
    site = row.values[Column.SEGMENT]
    in_jar = [one for one in lesions if jar and bare_label(one.specimen) == jar]
    by_jar = in_jar or [one for one in lesions if not (jar and one.specimen)]
    if number:
        named = [one for one in lesions if str(one.number) == number]
        if not named:
            return Refusal(Outcome.UNMATCHED, "The exam has no lesion with this number")
        if named[0] not in by_jar:
            return Refusal(Outcome.UNMATCHED, "The lesion with this number is not in this jar")
        return _confirmed(named[0], site, "its number")
    if len(in_jar) == 1:
        return _confirmed(in_jar[0], site, "its jar")
    if in_jar:
        return _several(in_jar, "share this jar")

    fitting = [one for one in by_jar if _may_be_at(one, site)]
    if len(fitting) > 1:
        return _several(fitting, "fit")
    if fitting and segments_named(site) == {fitting[0].segment}:
        return Match(fitting[0], "its segment")
    if fitting and alone and len(lesions) == 1 and not site and jar in _FIRST_JARS:
        return Match(fitting[0], "being the exam's only lesion")
    return Refusal(Outcome.UNMATCHED, "No lesion of the exam is recorded with this jar or segment")


def _may_be_at(lesion: Lesion, site: str) -> bool:
    if lesion.segment is None:
        return True
    named = segments_named(site)
    return not is_upper_tract(site) and (not named or lesion.segment in named)


def _confirmed(lesion: Lesion, site: str, basis: str) -> Match | Refusal:
    if _may_be_at(lesion, site):
        return Match(lesion, basis)
    reason = f"Lesion {lesion.number} fits by {basis}, but is recorded in another segment"
    return Refusal(Outcome.UNMATCHED, reason)


def _several(lesions: Sequence[Lesion], how: str) -> Refusal:
    numbers = ", ".join(str(one.number) for one in lesions)
    return Refusal(Outcome.AMBIGUOUS, f"Lesions {numbers} {how}: add the lesion's number")

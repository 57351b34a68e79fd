"""Finding the one lesion of a study that a row's specimen came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from haustra.lesions import Lesion
from haustra.pathology.reading import LabRow
from haustra.pathology.types import Column, Outcome, Refusal
from haustra.pathology.wording import bare_label, is_untargeted, site_named

_FIRST_JARS = "", "a", "1"
_MAY_NAME_A_SITE = Column.SEGMENT, Column.SPECIMEN, Column.HISTOLOGY
_ADVICE = "record the jar on the lesion, or add the lesion's number"


class Basis(StrEnum):
    NUMBER = "its number"
    JAR = "its jar"
    SEGMENT = "its segment"
    ONLY_LESION = "being the exam's only lesion"


@dataclass(frozen=True)
class Match:
    lesion: Lesion
    basis: Basis


def find_lesions(
    rows: Sequence[LabRow], strays: Sequence[LabRow], lesions: Sequence[Lesion]
) -> list[Match | Refusal]:
    """For each row of one study. `strays` may be about the study too, but are never recorded."""
    found = [_find(row, lesions) for row in rows]
    unplaced = [row for row, one in zip(rows, found, strict=True) if isinstance(one, Refusal)]
    contested = set()
    for row in [*unplaced, *strays]:
        match = _find(row, lesions)
        rivalled = [match.lesion] if isinstance(match, Match) else _fitting(row, lesions)
        contested |= {lesion.id for lesion in rivalled}
    alone = len(rows) + len(strays) == 1

    def checked(row: LabRow, match: Match | Refusal) -> Match | Refusal:
        if isinstance(match, Refusal) or match.basis in (Basis.NUMBER, Basis.JAR):
            return match
        if match.lesion.id in contested or (match.basis is Basis.ONLY_LESION and not alone):
            reason = f"Another row could be lesion {match.lesion.number} too: {_ADVICE}"
            return Refusal(Outcome.AMBIGUOUS, reason)
        if any(is_untargeted(row.values[column]) for column in _MAY_NAME_A_SITE):
            return Refusal(Outcome.AMBIGUOUS, f"Random biopsies may be of no lesion: {_ADVICE}")
        return match

    return list(map(checked, rows, found))


def _find(row: LabRow, lesions: Sequence[Lesion]) -> Match | Refusal:
    """A jar's label is never taken for a lesion's number: jar 1 may hold something else."""
    if not lesions:
        return Refusal(Outcome.UNMATCHED, "The exam has no lesions yet")
    number, jar = bare_label(row.values[Column.LESION]), bare_label(row.values[Column.SPECIMEN])
    in_jar = [one for one in lesions if jar and bare_label(one.specimen) == jar]
    if number:
        named = [one for one in lesions if str(one.number) == number]
        if not named:
            return Refusal(Outcome.UNMATCHED, "The exam has no lesion with this number")
        if jar and named[0] not in in_jar and (in_jar or named[0].specimen):
            return Refusal(Outcome.UNMATCHED, "The lesion with this number is not in this jar")
        return _confirmed(named[0], row, Basis.NUMBER)
    if len(in_jar) == 1:
        return _confirmed(in_jar[0], row, Basis.JAR)
    if in_jar:
        return _several(in_jar, "share this jar")

    fitting, site = _fitting(row, lesions), row.values[Column.SEGMENT]
    if len(fitting) > 1:
        return _several(fitting, "fit")
    if fitting and site_named(site).segments == {fitting[0].segment}:
        return _confirmed(fitting[0], row, Basis.SEGMENT)
    only = fitting and len(lesions) == 1 and not site and jar in _FIRST_JARS
    if only and (fitting[0].segment or not site_named(row.values[Column.HISTOLOGY]).is_named):
        return _confirmed(fitting[0], row, Basis.ONLY_LESION)
    return Refusal(Outcome.UNMATCHED, "No lesion of the exam is recorded with this jar or segment")


def _fitting(row: LabRow, lesions: Sequence[Lesion]) -> list[Lesion]:
    """Those that neither the row's jar nor its site rules out.

    A diagnosis may mention a site in passing, so it can stop a match but never narrows the choice.
    """
    jar, site = bare_label(row.values[Column.SPECIMEN]), site_named(row.values[Column.SEGMENT])
    at_site = (one for one in lesions if site.allows(one.segment))
    return [one for one in at_site if not (jar and one.specimen) or bare_label(one.specimen) == jar]


def _confirmed(lesion: Lesion, row: LabRow, basis: Basis) -> Match | Refusal:
    if all(site_named(row.values[column]).allows(lesion.segment) for column in _MAY_NAME_A_SITE):
        return Match(lesion, basis)
    reason = f"Lesion {lesion.number} fits by {basis}, but is recorded in another segment"
    return Refusal(Outcome.UNMATCHED, reason)


def _several(lesions: Sequence[Lesion], how: str) -> Refusal:
    numbers = ", ".join(str(one.number) for one in lesions)
    return Refusal(Outcome.AMBIGUOUS, f"Lesions {numbers} {how}: add the lesion's number")

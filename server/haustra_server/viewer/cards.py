"""From search results to the cards that a clinician reads: one for each exam or lesion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from haustra.catalog import lookup
from haustra.catalog.lookup import ExamEntry, FrameKey
from haustra.lesions import Histology, Lesion, LinkedLesion, Paris, Segment, verdicts
from haustra.lesions.verdicts import Judgement, Verdict
from haustra.search.results import Grade, Result
from haustra_server.viewer.shortlist import Found

_SIGNALS = {"topology": "shape", "keypoints": "surface detail"}
_LEAST_SHARE = 0.15
"""Of a score, for a signal to be named as a reason."""


@dataclass(frozen=True)
class LesionSummary:
    """A lesion as it is shown. Of another patient's it holds only fixed terms: no typed text."""

    site: int
    """Equal for linked lesions, and for no others."""
    segment: Segment | None
    paris: Paris | None
    histology: Histology | None
    number: int | None = None
    size: str = ""
    words: str = ""
    source: str = ""
    earlier: LinkedLesion | None = None

    @classmethod
    def of(cls, lesion: Lesion, *, own: bool) -> "LesionSummary":
        site = min([lesion.id, *(other.id for other in lesion.linked)])
        terms = cls(site, lesion.segment, lesion.paris, lesion.histology)
        if not own:
            return terms
        return replace(
            terms,
            number=lesion.number,
            size=lesion.size,
            words=lesion.histology_text,
            source=lesion.histology_source,
            earlier=lesion.earlier,
        )


@dataclass(frozen=True)
class Card:
    """It holds nothing that names a patient: no name, ID, accession number or UID."""

    frame: FrameKey
    query: FrameKey | None
    own: bool
    same_exam: bool
    date: str
    grade: Grade | None
    verified: bool | None
    reason: str
    outline: list[list[float]] | None
    findings: list[LesionSummary]
    verdict: Verdict | None = None
    also: tuple[str, ...] = ()
    """The dates of other exams in which the same lesion matched."""

    @property
    def good(self) -> bool:
        if self.verdict:
            return self.verdict.judgement is Judgement.SAME_LESION
        return self.grade is not Grade.WEAK if self.grade else self.verified is not False


def make_cards(
    connection: sa.Connection,
    found: Sequence[Found],
    own_exams: set[int],
    exam: ExamEntry | None,
    query: FrameKey | None,
) -> list[Card]:
    """In the order given. Linked lesions share one card."""
    cards = []
    for result, lesions in found:
        instance = lookup.find_frame(connection, result.frame)
        if result.query:
            query = FrameKey(lookup.find_frame(connection, result.query).id, result.query.number)
        own = instance.exam_id in own_exams
        cards.append(
            Card(
                frame=FrameKey(instance.id, result.frame_number),
                query=query,
                own=own,
                same_exam=exam is not None and instance.exam_id == exam.id,
                date=result.study_date,
                grade=result.grade,
                verified=result.verified,
                reason=_reason(result),
                outline=result.outline,
                findings=[LesionSummary.of(lesion, own=own) for lesion in lesions],
            )
        )
    judged = verdicts.of_pairs(
        connection, [(card.query or card.frame, card.frame) for card in cards]
    )
    cards = [replace(c, verdict=v[0]) if v else c for c, v in zip(cards, judged, strict=True)]
    return _one_for_each_lesion(cards)


def histology_counts(cards: Sequence[Card]) -> list[tuple[Histology | None, int]]:
    """Commonest first. None, which is last, stands for a look-alike with no histology.

    A lesion counts once, with all that are linked to it, under the first histology among its cards.
    """
    known: dict[int, Histology | None] = {}
    for finding in (finding for card in cards for finding in card.findings):
        known[finding.site] = known.get(finding.site) or finding.histology
    counts = Counter([*known.values(), *(None for card in cards if not card.findings)])
    return sorted(counts.items(), key=lambda item: (item[0] is None, -item[1]))


def _one_for_each_lesion(cards: list[Card]) -> list[Card]:
    """Cards stay apart where joining them would hide a histology, or mix good with weak."""
    kept: dict[object, Card] = {}
    for card in cards:
        site = frozenset(finding.site for finding in card.findings)
        key = site or card.frame, card.good, *((f.histology, f.words) for f in card.findings)
        best = kept.setdefault(key, card)
        if best is not card:
            kept[key] = replace(best, also=tuple(sorted([*best.also, card.date])))
    return list(kept.values())


def _reason(result: Result) -> str:
    if result.verified:
        return f"{result.matches} surface points line up"
    if result.signals:
        # Support from neighbours is no likeness that the eye could check.
        shares = Counter({n: share for n, share in result.signals.items() if n != "neighbours"})
        least = _LEAST_SHARE * sum(shares.values())
        *first, last = [_SIGNALS.get(n, n) for n, share in shares.most_common() if share >= least]
        alike = "Nearest" if result.grade is Grade.WEAK else "Alike"
        return f"{alike} in {', '.join(first)}{' and ' if first else ''}{last}"
    if result.distance is not None:
        return f"Depth lines {result.distance:.0f} apart"
    return "Alike in colour, but no points line up"

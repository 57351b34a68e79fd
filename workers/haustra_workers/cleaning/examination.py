"""All that one frame shows by itself."""

from haustra.arrays import F32, U8
from haustra.cleaning.findings import Findings, HeldBack
from haustra.features.field_of_view import find_field_of_view
from haustra.features.masks import erode
from haustra_workers.cleaning.cover import cover, doubtful, unreadable
from haustra_workers.cleaning.detector import Detector
from haustra_workers.cleaning.lines import HINT, find_lines
from haustra_workers.cleaning.mucosa import STRANGEST, MucosaCheck
from haustra_workers.cleaning.sample import sample_of, without_rim

_TALLEST_CORE = 65


def examine(rgb: U8, detector: Detector, mucosa: MucosaCheck) -> Findings:
    field = find_field_of_view(rgb)
    sample = sample_of(rgb, field)
    page = sample.raised()
    chances = detector(page)
    if unclear := _has_blot(chances):
        chances = detector(page, headings=3)
        unclear = _has_blot(chances)
    written, blank = cover(sample, find_lines(chances))
    blank |= unreadable(sample, chances, blank)
    held_back = HeldBack.UNCLEAR if unclear else None
    if mucosa.strangeness(sample.bare(written)) > STRANGEST:
        held_back = HeldBack.NOT_MUCOSA
    doubt = 1.0 if held_back else float((chances * (sample.tissue & ~blank)).max())
    return Findings(
        field,
        blank=without_rim(blank),
        written=without_rim(written),
        doubtful=without_rim(doubtful(sample, chances)),
        doubt=doubt,
        held_back=held_back,
    )


def _has_blot(chances: F32) -> bool:
    """Inside what the detector takes for one large sign, it overlooks writing."""
    return bool(erode(chances > HINT, _TALLEST_CORE).any())

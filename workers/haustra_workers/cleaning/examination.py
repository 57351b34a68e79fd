"""All that one frame shows by itself."""

import numpy as np

from haustra.arrays import U8
from haustra.cleaning.findings import Findings, HeldBack
from haustra.features.field_of_view import find_field_of_view
from haustra_workers.cleaning import blanking
from haustra_workers.cleaning.detector import Detector
from haustra_workers.cleaning.lines import SEEN, find_lines, near_detected
from haustra_workers.cleaning.mucosa import MucosaCheck
from haustra_workers.cleaning.sample import sample_of, without_rim
from haustra_workers.cleaning.strokes import StrokeFinder

_USUAL_STRANGENESS = 0.7
"""Most real mucosa is less strange than this."""


def examine(rgb: U8, detector: Detector, finder: StrokeFinder, mucosa: MucosaCheck) -> Findings:
    field = find_field_of_view(rgb)
    sample = sample_of(rgb, field)
    page = sample.raised()
    strokes, cores = finder(page, sample.rgb), detector(page)
    chances = np.maximum(strokes, cores)
    lines = find_lines(strokes, cores)
    written = blanking.with_margin(lines)
    blank = written | blanking.unseen_rest(sample, lines) | blanking.hiding_glare(sample, chances)
    strangeness = mucosa.strangeness(sample.bare(written & near_detected(cores)))
    # Without its writing, a page or a label may be as plain as glare.
    outside = strangeness > 1 or mucosa.is_outside_body(rgb, field)
    # The detector takes many a highlight for writing, so the stroke network has to agree a little.
    traces = np.maximum(strokes, np.sqrt(strokes * cores)) * (sample.tissue & ~blank)
    return Findings(
        field,
        blank=without_rim(blank),
        written=without_rim(written),
        doubtful=without_rim(blanking.doubtful(sample, chances)),
        doubt=1.0 if outside else _doubt(float(traces.max()), strangeness),
        held_back=HeldBack.NOT_MUCOSA if outside else None,
    )


def _doubt(trace: float, strangeness: float) -> float:
    """How near what is left came to being blanked as writing, or held back as not of mucosa."""
    oddness = (strangeness - _USUAL_STRANGENESS) / (1 - _USUAL_STRANGENESS)
    return min(1.0, max(trace / SEEN, oddness))

"""`combined`: an exact scan by likeness, then keypoints and diffusion within a shortlist.

Each step adds merit and none takes any away. Neither `k` nor `group` bears on a frame's merit.
"""

import numpy as np

from haustra import matching
from haustra.arrays import F32, I32, I64, Bools
from haustra.scan.top_k import Candidates, best
from haustra.search import diffusion, likeness
from haustra.search.gallery import Gallery
from haustra.search.likeness import Looks
from haustra.search.parameters import Parameters
from haustra.search.query import Hit, Query
from haustra.search.results import Grade

SIGNALS = (*likeness.SIGNALS, "keypoints", "neighbours")
SHORTLIST, _SHORTLISTED_STUDIES = 256, 32
_MATCHED, _MATCHED_STUDIES = 40, 12

_CHANCE = 1.2
"""The evidence of keypoints that one pair of unrelated frames in a hundred reaches."""
_HALFWAY = 3.0
_SCORE_SCALE = 5.0
_POSSIBLE = 1.6
"""A pair's own merit, which under one in twenty queries of an unstored lesion reach."""


def rank(query: Query, gallery: Gallery, parameters: Parameters) -> list[Hit]:
    columns, candidates = gallery.columns, gallery.candidates
    ours = Looks.of(query.features)
    scanned = likeness.scan(ours, columns, candidates.allowed)
    rows = _leading(scanned, candidates.allowed, columns["study"], SHORTLIST, _SHORTLISTED_STUDIES)
    if not len(rows):
        return []
    compared, support = _examine(query, ours, gallery, rows)

    if len(_ranked(scanned[rows], rows, candidates, parameters.k)) < parameters.k:
        rest = best(scanned, candidates, parameters.k)
        rows = np.concatenate([rows, rest[~np.isin(rest, rows)]])
        support = np.pad(support, [(0, len(rows) - len(support)), (0, 0)])
    shares = likeness.shares(ours, Looks.at(columns, rows))
    direct = -np.log1p(-0.999 * scanned[rows])
    merits = np.hstack([shares * (direct / np.maximum(scanned[rows], 1e-9))[:, None], support])
    # The threshold was measured with embeddings. Colour and shape alone would pass it by chance.
    possible = _POSSIBLE if query.features.embedding.any() else np.inf
    return [
        _hit(int(rows[i]), merits[i], compared.get(i), possible)
        for i in _ranked(direct + support.sum(axis=1), rows, candidates, parameters.k).tolist()
    ]


def _examine(
    query: Query, ours: Looks, gallery: Gallery, rows: I64
) -> tuple[dict[int, matching.Comparison], F32]:
    """Comparisons by place in `rows`, and the (rows, 2) merit of keypoints and of neighbours."""
    alike = likeness.among(ours + Looks.at(gallery.columns, rows))
    every, studies = np.ones(len(rows), np.bool_), gallery.columns["study"][rows]
    places = _leading(alike[0, 1:], every, studies, _MATCHED, _MATCHED_STUDIES)
    targets, ties = gallery.keypoints(rows[places]), np.zeros(len(places), np.float32)
    zoom = query.region is not None
    compared = matching.compare(query.features.keypoints, targets, ties, zoom=zoom, paper=False)
    odds = np.zeros(len(rows), np.float32)
    odds[places] = [max(found.evidence - _CHANCE, 0) / _HALFWAY for found in compared]

    alike[0, 1:] = alike[1:, 0] = (alike[0, 1:] + odds) / (1 + odds)
    linked = diffusion.connection(alike) ** 0.25
    support = np.column_stack([np.log1p(odds), -np.log1p(-0.99 * linked)])
    return dict(zip(places.tolist(), compared, strict=True)), support


def _leading(scores: F32, allowed: Bools, studies: I32, frames: int, leaders: int) -> I64:
    """The best frames, and the best of each leading study: one long clip must not shut them out."""
    rows = best(scores, Candidates(allowed), frames)
    if len(rows) == frames and len(np.unique(studies[rows])) < leaders:
        more = best(scores, Candidates(allowed, studies), leaders)
        return np.concatenate([rows, more[~np.isin(more, rows)]])
    return rows


def _ranked(merit: F32, rows: I64, candidates: Candidates, k: int) -> I64:
    groups = None if candidates.groups is None else candidates.groups[rows]
    return best(merit, Candidates(np.ones(len(rows), np.bool_), groups), k)


def _hit(row: int, merits: F32, comparison: matching.Comparison | None, possible: float) -> Hit:
    total = max(float(merits.sum()), 1e-9)
    score = -float(np.expm1(-total / _SCORE_SCALE))
    verified = comparison.verified if comparison else None
    # Every query has neighbours, whether its place is stored or not, so they earn no grade.
    grade = Grade.POSSIBLE if merits[:-1].sum() >= possible else Grade.WEAK
    details = {
        "signals": {n: score * m / total for n, m in zip(SIGNALS, merits.tolist(), strict=True)},
        "grade": Grade.STRONG if verified else grade,
        "verified": verified,
        "matches": comparison.matches if comparison else None,
    }
    return Hit(row, score, details)

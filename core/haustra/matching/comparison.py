"""The second stage: match the query's keypoints with each candidate's, and check the geometry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from haustra.arrays import F32, U8
from haustra.features.keypoints import Keypoints
from haustra.matching import tissue
from haustra.matching.geometry import fit
from haustra.matching.pairing import nearest_pairs, paper_pairs, rooted

VERIFIED = 4.5
"""The evidence that verifies a match: about as many distinct, exact matches in separate places."""
_CHANCE = 2.0
"""Unrelated frames reach this much evidence, so below it the first stage's score decides."""
_HALFWAY_COUNT = 20
"""The paper's count of matches that is shown as a score of one half."""
_CLOSE_UP_KEYPOINTS = 256
"""A close-up's later keypoints are mostly finer than any that its overview holds."""


@dataclass(frozen=True, eq=False)
class Comparison:
    score: float
    """0 to 1, higher is better. Not a probability."""
    matches: int
    """The paper's count of one-to-one matches, or else how many agree with the geometry."""
    verified: bool
    """Whether the geometric check passed. It is the same check for both methods."""
    evidence: float
    """What the check weighs against `VERIFIED`; 0 or more."""
    transform: F32 | None
    """(3, 3) affine map from the query's pixels to the target's, when verified."""
    pairs: F32
    """(matches, 4) points to draw: x and y in the query, then x and y in the target."""


def compare(
    query: Keypoints, targets: Sequence[Keypoints], colour_scores: F32, *, zoom: bool, paper: bool
) -> list[Comparison]:
    """Compare the query with each target alone. `shortlist`'s scores, from 0 to 1, break ties."""
    roots = rooted(query.descriptors[: _CLOSE_UP_KEYPOINTS if zoom else None])
    return [
        _compare(query, roots, target, float(tie), paper)
        for target, tie in zip(targets, np.clip(colour_scores, 0, 1), strict=True)
    ]


def _compare(query: Keypoints, roots: U8, target: Keypoints, tie: float, paper: bool) -> Comparison:
    pairs, ratios = nearest_pairs(
        roots, query.blobs[: len(roots)], rooted(target.descriptors), target.blobs
    )
    ours, theirs = query.blobs[pairs[:, 0]], target.blobs[pairs[:, 1]]
    trust = tissue.trust(query.blobs, query.box, target.blobs, target.box, pairs)
    # A match counts for more when it is far nearer than the next best.
    trust *= np.minimum((1.15 - ratios) / 0.4, 1)
    transform, votes, side = fit(ours, theirs, trust, query.side, target.side)
    evidence, in_band = tissue.evidence_beside_band(theirs, votes, side)
    verified = evidence >= VERIFIED
    if paper:
        pairs = paper_pairs(query, target)
        merit = len(pairs) + tie / 2
        score = merit / (merit + _HALFWAY_COUNT)
    else:
        agreeing = votes > 0
        pairs = pairs[agreeing if verified else agreeing & ~in_band]
        score = _score(evidence, tie)
    points = np.hstack([query.blobs[pairs[:, 0], :2], target.blobs[pairs[:, 1], :2]])
    return Comparison(
        score, len(pairs), verified, evidence, transform if verified else None, points
    )


def _score(evidence: float, tie: float) -> float:
    """Above one half exactly when verified."""
    if evidence >= VERIFIED:
        return 1 - VERIFIED / (evidence + VERIFIED + tie / 100)
    return (max(evidence - _CHANCE, 0) / (VERIFIED - _CHANCE) + 3 * tie) / 8

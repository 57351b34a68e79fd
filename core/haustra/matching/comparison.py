"""The second stage: match the query's keypoints with each candidate's."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import F32
from haustra.features.keypoints import Keypoints


@dataclass(frozen=True, eq=False)
class Comparison:
    score: float
    """0 to 1, higher is better. Not a probability."""
    matches: int
    verified: bool
    """Whether the matches passed the geometric check."""
    transform: F32 | None
    """(3, 3) homography from the query's pixels to the target's, when verified."""
    pairs: F32
    """(n, 4) matched points to draw: x and y in the query, then x and y in the target."""


def compare(
    query: Keypoints, targets: Sequence[Keypoints], colour_scores: F32, *, zoom: bool, paper: bool
) -> list[Comparison]:
    """Compare the query with each target alone. `shortlist`'s scores break ties."""
    return [_one(query, t, float(s)) for t, s in zip(targets, colour_scores, strict=True)]


def _one(query: Keypoints, target: Keypoints, tie: float) -> Comparison:
    kept: dict[int, cv2.DMatch] = {}
    if len(query) and len(target) > 1:
        for a, b in cv2.BFMatcher().knnMatch(query.descriptors, target.descriptors, 2):
            if a.distance < 0.8 * b.distance and a.distance <= kept.get(a.trainIdx, a).distance:
                kept[a.trainIdx] = a
    ours, theirs = [m.queryIdx for m in kept.values()], list(kept)
    pairs = np.hstack([query.frames[ours, :2], target.frames[theirs, :2]])
    transform = None
    if len(pairs) >= 12:
        affine, inliers = cv2.estimateAffine2D(pairs[:, :2].copy(), pairs[:, 2:].copy())
        if inliers.sum() >= 12:
            transform = np.vstack([affine, [0, 0, 1]]).astype(np.float32)
    merit = len(pairs) + tie / 2
    return Comparison(merit / (merit + 20), len(pairs), transform is not None, transform, pairs)

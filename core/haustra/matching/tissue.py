"""Telling matches of tissue from matches of what unrelated frames share.

A tower's writing, the rim of the field and an instrument look the same for every patient, and
pass a geometric check. No field of view can be relied on to leave them out, so they are known by
what they are like: they stay at one place, they are stark, or they are narrow.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from haustra.arrays import F32, I64, Bools
from haustra.features.keypoints import CONTRAST, DIRECTION, X, Y
from haustra.matching.geometry import Weights

Box = tuple[int, int, int, int]

_FAINT, _STARK = 1.5, 3.0
"""Multiples of a frame's median contrast, between which a match stops counting as tissue."""
_STILL = 0.03
"""A match that moves by less than this share of the field's side has stayed in its place."""
_UNTURNED = 0.85
"""The cosine of the most that such a match may have turned."""
_GRID, _THIRD = 6, 2
_WHOLE, _EVERY_THIRD = 0.3, 0.2
"""The shares of a frame's cells that must agree for two frames to be one picture."""
_BAND = 0.15
"""The width of an instrument, as a share of the field's side."""
_BAND_DIRECTIONS = 18
_BAND_CREDIT = 2.0
"""Matches in one band count for at most this many times those outside it."""


@njit(cache=True, nogil=True)
def trust(our_blobs: F32, our_box: Box, their_blobs: F32, their_box: Box, pairs: I64) -> F32:
    """For each of (n, 2) matches between two frames: from 0, if it is no tissue, to 1."""
    ours, theirs = our_blobs[pairs[:, 0]], their_blobs[pairs[:, 1]]
    our_contrast = _relative_contrast(our_blobs)[pairs[:, 0]]
    their_contrast = _relative_contrast(their_blobs)[pairs[:, 1]]
    # Most keypoints of a blurred or enlarged frame are noise, beside which all tissue is stark.
    contrast = np.minimum(our_contrast, their_contrast)
    trusted = np.clip((_STARK - contrast) / (_STARK - _FAINT), 0, 1).astype(np.float32)
    # What stays in its place belongs to the tower or the lens, unless the whole picture does.
    still = _unmoved(ours, theirs, our_box, their_box)
    unturned = np.cos(ours[:, DIRECTION] - theirs[:, DIRECTION]) > _UNTURNED
    if not _lie_all_over(ours[still & unturned & (trusted > 0)], our_blobs, our_box):
        trusted[still] = 0
    return trusted


@njit(cache=True, nogil=True)
def _relative_contrast(blobs: F32) -> F32:
    """Each keypoint's contrast, as a multiple of its frame's median."""
    contrast: F32 = np.abs(blobs[:, CONTRAST])
    if len(contrast):
        contrast /= np.median(contrast)
    return contrast


@njit(cache=True, nogil=True)
def _unmoved(ours: F32, theirs: F32, our_box: Box, their_box: Box) -> Bools:
    """Which matches lie at one place on the screen, or at one place in the field of view."""
    side = np.sqrt(their_box[2] * their_box[3])
    on_screen = np.hypot(ours[:, X] - theirs[:, X], ours[:, Y] - theirs[:, Y]) / side
    our_x, our_y = _places(ours, our_box)
    their_x, their_y = _places(theirs, their_box)
    in_field = np.hypot(our_x - their_x, our_y - their_y)
    still: Bools = np.minimum(on_screen, in_field) < _STILL
    return still


@njit(cache=True, nogil=True)
def _lie_all_over(points: F32, blobs: F32, box: Box) -> bool:
    """Whether some (n, ≥ 2) points lie all over the part of a frame that has keypoints.

    Panels may fill most of a screen, but they leave a third of its width or height to the tissue.
    """
    held, possible = cells(points, box), cells(blobs, box)
    for start in range(0, _GRID, _THIRD):
        third = slice(start, start + _THIRD)
        if held[third].sum() < _EVERY_THIRD * possible[third].sum():
            return False
        if held[:, third].sum() < _EVERY_THIRD * possible[:, third].sum():
            return False
    return bool(held.sum() >= _WHOLE * possible.sum())


@njit(cache=True, nogil=True)
def cells(points: F32, box: Box) -> Bools:
    """Which cells of a grid over the field of view hold one of some (n, ≥ 2) points."""
    held = np.zeros((_GRID, _GRID), np.bool_)
    across, down = _places(points, box)
    for i in range(len(points)):
        row = min(int(down[i] * _GRID), _GRID - 1)
        column = min(int(across[i] * _GRID), _GRID - 1)
        held[row, column] = True
    return held


@njit(cache=True, nogil=True)
def _places(points: F32, box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """From 0 to 1, across and down the field of view."""
    x, y, width, height = box
    return (points[:, X] - x) / width, (points[:, Y] - y) / height


@njit(cache=True, nogil=True)
def evidence_beside_band(points: F32, votes: Weights, side: float) -> tuple[float, Bools]:
    """The votes added up, and which of the points lie in the straight band that has most of them.

    The band may be an instrument, so it counts only as far as the tissue around it agrees too.
    """
    voters = np.flatnonzero(votes)
    in_band = np.zeros(len(points), np.bool_)
    inside = 0.0
    for step in range(_BAND_DIRECTIONS):
        angle = np.pi * step / _BAND_DIRECTIONS
        offsets = points[voters, X] * np.cos(angle) + points[voters, Y] * np.sin(angle)
        order = np.argsort(offsets)
        first, total = 0, 0.0
        for last in range(len(order)):
            total += votes[voters[order[last]]]
            while offsets[order[last]] - offsets[order[first]] > _BAND * side:
                total -= votes[voters[order[first]]]
                first += 1
            if total > inside:
                inside = total
                in_band[:] = False
                in_band[voters[order[first : last + 1]]] = True
    outside = votes[~in_band].sum()
    return outside + min(inside, _BAND_CREDIT * outside), in_band

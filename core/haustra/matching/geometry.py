"""The geometric check: one affine map that many matches, well spread, agree on.

Points are complex numbers, so a map is p = a·q + b·q̄ + t: `a` turns and scales, and `b` is what
departs from a similarity. Two matched keypoints differ by a scale and an angle, so one match is
already a whole hypothesis, and no random sampling is needed.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from haustra.arrays import F32
from haustra.features.keypoints import DIRECTION, SIGMA, X, Y

Points = NDArray[np.complex128]
Weights = NDArray[np.float64]

_SEEDS = 24
_TOLERANCE = 0.05
"""How far a match may lie from the map, as a share of the smaller view's side."""
_TWIST = 0.33
"""How far a match's own turn and scale may differ from the map's, as a share of them."""
_DRIFT = 0.2
"""How much a hypothesis from one match may err for each pixel away from it."""
_ROUNDS = 4
_CROWD = 1 / 24
"""Matches nearer to each other than this share of the side are neighbours."""
_WARP = 0.4
"""The largest |b| / |a|. Beyond it a square would be more than twice as long as wide."""


@njit(cache=True, nogil=True, fastmath=True)
def fit(
    ours: F32, theirs: F32, trust: F32, our_side: float, their_side: float
) -> tuple[F32, Weights, float]:
    """The best map's (3, 3) matrix, each match's vote for it, and the smaller view's side.

    `ours` and `theirs` are the matched rows of two frames' blobs, and `trust` is from 0 to 1 for
    each match. A vote is from 0, for a match that disagrees, to 1. The side is in their pixels.
    """
    q, p = _points(ours), _points(theirs)
    scales = (theirs[:, SIGMA] / ours[:, SIGMA]).astype(np.float64)
    turns = theirs[:, DIRECTION] - ours[:, DIRECTION]
    twists = (scales * np.exp(1j * turns)).astype(np.complex128)
    weights, trial = np.zeros(len(q)), np.zeros(len(q))
    a, b, t = 1 + 0j, 0j, 0j
    for seed in np.argsort(-trust, kind="mergesort")[:_SEEDS]:
        near = _TOLERANCE * min(their_side, scales[seed] * our_side)
        shift = p[seed] - twists[seed] * q[seed]
        _weigh(q, p, twists, trust, twists[seed], 0j, shift, near, q[seed], _DRIFT, trial)
        if trial.sum() > weights.sum():
            weights, trial = trial, weights
    for left in range(_ROUNDS - 1, -1, -1):
        if not weights.any():
            break
        a, b, t, centre = _affine(q, p, twists, ours[:, SIGMA], weights)
        near = _TOLERANCE * min(their_side, abs(a) * our_side)
        _weigh(q, p, twists, trust, a, b, t, near, centre, _DRIFT * left / _ROUNDS / 2, weights)
    if abs(b) >= _WARP * abs(a):
        weights[:] = 0
    across, down = a + b, 1j * (a - b)
    matrix = [[across.real, down.real, t.real], [across.imag, down.imag, t.imag], [0.0, 0.0, 1.0]]
    side = min(their_side, abs(a) * our_side)
    return np.array(matrix, np.float32), _votes(p, weights, _CROWD * side), side


@njit(cache=True, nogil=True)
def _points(blobs: F32) -> Points:
    return (blobs[:, X] + 1j * blobs[:, Y]).astype(np.complex128)


@njit(cache=True, nogil=True, fastmath=True)
def _squared(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _weigh(
    q: Points,
    p: Points,
    twists: Points,
    trust: F32,
    a: complex,
    b: complex,
    t: complex,
    near: float,
    centre: complex,
    drift: float,
    weights: Weights,
) -> None:
    for i in range(len(q)):
        weights[i] = 0
        if _squared(twists[i] - a) < _TWIST**2 * _squared(a):
            miss = _squared(a * q[i] + b * q[i].conjugate() + t - p[i])
            allowed = near**2 + drift**2 * _squared(a * (q[i] - centre))
            weights[i] = trust[i] * max(1 - miss / allowed, 0) ** 2


@njit(cache=True, nogil=True, fastmath=True)
def _affine(
    q: Points, p: Points, twists: Points, sigmas: F32, weights: Weights
) -> tuple[complex, complex, complex, complex]:
    """Weighted least squares for a, b and t, and the centre of the query's points.

    Each match also counts as a small disc, turned and scaled as its keypoints are. That keeps the
    map a similarity where the points are too few, or too nearly in line, to say otherwise.
    """
    q0, p0 = (weights * q).sum() / weights.sum(), (weights * p).sum() / weights.sum()
    energy, skew, along, mirrored = 0.0, 0j, 0j, 0j
    for i in np.flatnonzero(weights):
        u, v, disc = q[i] - q0, p[i] - p0, 2.0 * sigmas[i] ** 2
        energy += weights[i] * (_squared(u) + disc)
        skew += weights[i] * u * u
        along += weights[i] * (v * u.conjugate() + disc * twists[i])
        mirrored += weights[i] * v * u
    determinant = energy**2 - _squared(skew)
    a = (energy * along - skew.conjugate() * mirrored) / determinant
    b = (energy * mirrored - skew * along) / determinant
    return a, b, p0 - a * q0 - b * q0.conjugate(), q0


@njit(cache=True, nogil=True)
def _votes(points: Points, weights: Weights, radius: float) -> Weights:
    """The weights, with neighbours sharing one vote: one spot cannot carry a frame."""
    agreeing = np.flatnonzero(weights)
    votes = np.zeros(len(weights))
    for i in agreeing:
        crowd = 0
        for j in agreeing:
            crowd += _squared(points[i] - points[j]) <= radius**2
        votes[i] = weights[i] / crowd
    return votes

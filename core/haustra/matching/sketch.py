"""A frame's keypoints in four bytes each, and a scan for the frames that share some with a query.

An entry holds, from its top bit down: whether the blob is dark, 19 signs that hash its descriptor,
then its direction, y and x in 16 steps each. The query marks in a table the hashes that each of its
keypoints may have been stored under. A row is then one look-up an entry, and the few entries that
hit must agree on a turn, a scale and a shift. Nothing is trained.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.fft import dct

from haustra.arrays import F32, I64, U8
from haustra.features.keypoints import CONTRAST, DIRECTION, SIGMA, Keypoints, spread
from haustra.matching.geometry import Points
from haustra.matching.pairing import rooted

U32 = NDArray[np.uint32]

COLUMN = "sketch"
ENTRIES = 160
DTYPE = np.dtype((np.uint32, (ENTRIES,)))

_SIGNS = 19
_STEPS = 16
_HASH_SHIFT = 12
_ASKED = 255
"""How many of the query's keypoints are sought. With 0 for none, their numbers fit a byte."""
_DOUBTED = 8
"""How many of a keypoint's signs may have come out the other way."""
_PROBES = 10_000
_SEEDS = 32
_SCALES = np.geomspace(0.2, 1.5, 8)
"""The sizes of the query, against the stored frame, that are tried."""
_SPINS = np.exp(1j * np.arange(256) * math.tau / 256)
_SAME_TURN = 24
"""Turns are bytes: 256 make a circle."""
_NEAR = np.array([sum(16 ** ((k + d) % 16) for d in (-1, 0, 1)) for k in range(16)], np.uint64)


def _basis() -> F32:
    """(19, 128) the smoothest waves over a descriptor's cells and angles that a mirror negates.

    Tissue is as likely as its mirror image, so each sign is + for half of all keypoints.
    """
    space, angles = dct(np.eye(4), norm="ortho", axis=0), np.arange(8) * math.tau / 8
    terms = [(v, u, m) for v in range(4) for u in range(4) for m in range(4) if m or v % 2]
    terms.sort(key=lambda term: term[0] + term[1] + 1.5 * term[2])
    waves = np.array(
        [
            np.kron(np.kron(space[v], space[u]), (np.cos if v % 2 else np.sin)(m * angles))
            for v, u, m in terms[:_SIGNS]
        ]
    )
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True), np.float32)


_BASIS = _basis()


def row(keypoints: Keypoints) -> U32:
    """(160,) entries, padded with zeros."""
    places, blobs = _places(keypoints), keypoints.blobs
    # Small blobs are preferred: a close-up that holds one holds all that its descriptor covers.
    kept = spread(places, np.abs(blobs[:, CONTRAST]) * blobs[:, SIGMA] ** -1.5)[:ENTRIES]
    fractions = np.column_stack([places, blobs[:, DIRECTION] / math.tau])
    steps = (fractions * _STEPS).astype(np.int64).clip(0, _STEPS - 1)
    entries = np.zeros(ENTRIES, np.uint32)
    entries[: len(kept)] = (_hashes(keypoints)[0] << _HASH_SHIFT | steps @ (1, 16, 256))[kept]
    return entries


def agreement(query: Keypoints, column: U32) -> F32:
    """(rows,) about how many shared keypoints, beyond two, agree on where the query lies."""
    if not len(query):
        return np.zeros(len(column), np.float32)
    blobs = query.blobs
    # Enlarging makes the stored keypoints coarse, and adds fine ones that are only noise.
    asked = np.argsort(-np.abs(blobs[:, CONTRAST]) * blobs[:, SIGMA] ** 2, kind="stable")[:_ASKED]
    hashes, margins = _hashes(query)
    owners = _owners(hashes[asked], margins[asked])
    points = np.asarray(_places(query)[asked] @ (_STEPS, _STEPS * 1j), np.complex128)
    turns = np.rint(blobs[asked, DIRECTION] * 256 / math.tau).astype(np.int64).astype(np.uint8)
    return _scan(np.asarray(column), np.packbits(owners, bitorder="little"), owners, points, turns)


def _places(keypoints: Keypoints) -> F32:
    """(n, 2) from 0 to 1 along the longer side of the field of view."""
    corner, size = keypoints.box[:2], keypoints.box[2:]
    return np.asarray((keypoints.blobs[:, :2] - corner) / max(size), np.float32)


def _hashes(keypoints: Keypoints) -> tuple[I64, F32]:
    """(n,) hashes, and (n, 19) how far each sign is from flipping."""
    projections = rooted(keypoints.descriptors) @ _BASIS.T
    bits = np.column_stack([projections > 0, keypoints.blobs[:, CONTRAST] > 0])
    return bits @ (1 << np.arange(_SIGNS + 1)), np.abs(projections)


def _owners(hashes: I64, margins: F32) -> U8:
    """For every hash, the number from 1 of the keypoint most likely stored under it, or 0."""
    # The log-odds that a sign survives. Waves with larger values also carry more noise.
    odds = 2 * margins / (margins.mean(axis=0) ** 0.75 + 1e-6)
    doubted = np.argsort(odds, axis=1, kind="stable")[:, :_DOUBTED]
    flips = np.arange(1 << _DOUBTED) >> np.arange(_DOUBTED)[:, None] & 1
    surprise = np.take_along_axis(odds, doubted, axis=1) @ flips.astype(np.float32)
    surprise += np.log1p(np.exp(-odds)).sum(axis=1, keepdims=True)
    likeliest = np.argpartition(surprise, min(_PROBES, surprise.size - 1), axis=None)[:_PROBES]
    likeliest = likeliest[np.argsort(surprise.ravel()[likeliest])]
    probes = (hashes[:, None] ^ (1 << doubted) @ flips).ravel()[likeliest]
    distinct, first = np.unique(probes, return_index=True)
    owners = np.zeros(2 << _SIGNS, np.uint8)
    owners[distinct] = (likeliest[first] >> _DOUBTED) + 1
    owners[0] = 0
    return owners


@njit(cache=True, nogil=True)
def _scan(sketches: U32, marked: U8, owners: U8, points: Points, turns: U8) -> F32:
    """`marked` is `owners` as a bitmap, which fits the CPU's cache."""
    scores = np.zeros(len(sketches), np.float32)
    hits, turned = np.empty(ENTRIES, np.uint32), np.empty(ENTRIES, np.uint8)
    ours, totals = np.empty(ENTRIES, np.complex128), np.empty(len(_SCALES))
    for i in range(len(sketches)):
        count = np.uint64(0)
        for k in range(ENTRIES):
            hits[count] = entry = sketches[i, k]
            key = np.uint32(entry >> _HASH_SHIFT)
            count += np.uint64(marked[np.uint32(key >> 3)] >> (key & 7) & 1)
        # A nibble for each sixteenth of a turn counts the hits near it. Few seeds have company.
        tally = np.uint64(0)
        for k in range(count):
            owner = np.uint8(owners[hits[k] >> _HASH_SHIFT] - 1)
            ours[k], turned[k] = points[owner], (hits[k] >> 4 & 0xF0) + 8 - turns[owner]
            tally += _NEAR[turned[k] >> 4]
        for seed in range(min(int(count), _SEEDS)):
            if count > 15 or tally >> np.uint64(turned[seed] >> 4 << 2) & np.uint64(15) > 2:
                support = _support(hits, ours, turned, int(count), seed, totals)
                scores[i] = max(scores[i], support - 1)
    return scores


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _support(
    hits: U32, ours: Points, turned: U8, count: int, seed: int, totals: NDArray[np.float64]
) -> float:
    """How many other hits agree with one, at its best scale."""
    most = 0.0
    totals[:] = 0
    origin = complex(hits[seed] & 15, hits[seed] >> 4 & 15)
    for k in range(count):
        weight = 1 - (np.int8(turned[k] - turned[seed]) / _SAME_TURN) ** 2
        if weight <= 0 or ours[k] == ours[seed]:
            continue
        expected = (ours[k] - ours[seed]) * _SPINS[turned[seed]]
        found = complex(hits[k] & 15, hits[k] >> 4 & 15) - origin
        for s in range(len(_SCALES)):
            step = _SCALES[s] * expected
            miss = (found.real - step.real) ** 2 + (found.imag - step.imag) ** 2
            # Rounding to steps blurs both points, and the error of the turn grows with distance.
            totals[s] += weight * max(1 - miss / (1.7 + 0.09 * (step.real**2 + step.imag**2)), 0)
            most = max(most, totals[s])
    return most

"""Which keypoint of one frame looks like which of another."""

import numpy as np
from numba import njit

from haustra.arrays import F32, I32, I64, U8
from haustra.features.keypoints import CONTRAST, Keypoints
from haustra.features.sift import LENGTH
from haustra.scan.simd import gap

_PAPER_RATIO = 0.8
_INDEX_BITS = 16
_FARTHEST = np.iinfo(np.int32).max


def paper_pairs(query: Keypoints, target: Keypoints) -> I64:
    """(n, 2) indices: Lowe's ratio test, then only the best match of each target keypoint.

    The neighbours are the exact ones, which the paper's kd-tree approximates.
    """
    if len(query) == 0 or len(target) < 2:
        return np.empty((0, 2), np.int64)
    # Sums of products of these bytes stay under 2²⁴, so float32 holds them exactly.
    ours, theirs = query.descriptors.astype(np.float32), target.descriptors.astype(np.float32)
    squared = ours @ (-2 * theirs.T)
    squared += np.square(theirs).sum(axis=1)
    rows, nearest = np.arange(len(query)), squared.argmin(axis=1)
    lengths = np.square(ours).sum(axis=1)
    first = squared[rows, nearest] + lengths
    squared[rows, nearest] = np.inf
    distinct = rows[first < _PAPER_RATIO**2 * (squared.min(axis=1) + lengths).astype(np.float64)]
    closest = distinct[np.argsort(first[distinct], kind="stable")]
    kept = closest[np.unique(nearest[closest], return_index=True)[1]]
    return np.column_stack([kept, nearest[kept]])


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def rooted(descriptors: U8) -> U8:
    """RootSIFT (Arandjelović and Zisserman, 2012) in bytes: each row has a length of 768."""
    roots = np.empty(descriptors.shape, np.uint8)
    for i in range(len(descriptors)):
        total = np.int32(1)
        for k in range(LENGTH):
            total = np.int32(total + descriptors[i, k])
        gain = np.float32(768**2 / total)
        for k in range(LENGTH):
            root = np.sqrt(np.float32(descriptors[i, k]) * gain)
            roots[i, k] = min(np.int32(root), np.int32(255))
    return roots


@njit(cache=True, nogil=True)
def nearest_pairs(ours: U8, our_blobs: F32, theirs: U8, their_blobs: F32) -> tuple[I64, F32]:
    """(n, 2) one-to-one pairs of rooted descriptors, and each one's L1 distance over the next best.

    A bright blob is only compared with bright ones, and a dark one with dark ones.
    """
    partners = np.full(len(theirs), -1)
    distances = np.full(len(theirs), _FARTHEST)
    ratios = np.empty(len(theirs), np.float32)
    for bright in (True, False):
        alike = np.flatnonzero((their_blobs[:, CONTRAST] < 0) == bright)
        if len(alike) < 2:
            continue
        rows, keys = theirs[alike], np.empty(len(alike), np.int32)
        for i in np.flatnonzero((our_blobs[:, CONTRAST] < 0) == bright):
            k, first, second = _two_nearest(ours, int(i), rows, keys)
            j = alike[k]
            if first < distances[j]:
                partners[j], distances[j], ratios[j] = i, first, (first + 1) / (second + 1)
    kept = np.flatnonzero(partners >= 0)
    return np.column_stack((partners[kept], kept)), ratios[kept]


@njit(cache=True, nogil=True)
def _two_nearest(ours: U8, i: int, theirs: U8, keys: I32) -> tuple[int, int, int]:
    """The row nearest to row i of ours, its distance, and the distance of the next."""
    # Without a store in this loop LLVM lifts our row out of it, widened, and runs 3× slower.
    for k in range(len(keys)):
        keys[k] = gap(ours, i * LENGTH, theirs, k * LENGTH, LENGTH, 1, 0) << _INDEX_BITS | k
    first = _least(keys)
    nearest = first & (1 << _INDEX_BITS) - 1
    keys[nearest] = _FARTHEST
    return nearest, first >> _INDEX_BITS, _least(keys) >> _INDEX_BITS


@njit(cache=True, nogil=True)
def _least(keys: I32) -> int:
    """Unlike Numba's own `min` of an array, this vectorises."""
    least = np.int32(_FARTHEST)
    for k in range(len(keys)):
        least = min(least, keys[k])
    return int(least)

"""Diffusion over mutual neighbours (Zhou et al. 2003): views of one place lead to each other."""

import numpy as np

from haustra.arrays import F32

_NEIGHBOURS = 6
_SHARPNESS = 4
_REACH = 0.99
_FARTHEST = 120
"""Links past this sum of ranks are all equally faint, which keeps floats from going subnormal."""


def connection(likeness: F32) -> F32:
    """(n − 1,) from 0 to 1: how well the first of n frames is linked with each other one.

    `likeness` is (n, n), symmetric, and at most 1. Two frames are linked as far as each is among
    the other's nearest, so a bland frame that resembles many is linked with few.
    """
    others = likeness.astype(np.float64)
    np.fill_diagonal(others, -1)
    ranks = np.argsort(np.argsort(-others))
    links = np.exp(-np.minimum(ranks + ranks.T, _FARTHEST) / _NEIGHBOURS)
    links *= np.maximum(others, 0) ** _SHARPNESS
    scale = (links.sum(axis=1) + 1e-6) ** -0.5
    walks = np.linalg.inv(np.eye(len(links)) - _REACH * links * np.outer(scale, scale))
    # As a cosine, so that a frame gains nothing from merely having many links.
    cosines = walks[0, 1:] / np.sqrt(walks[0, 0] * walks.diagonal()[1:])
    return np.asarray(cosines.clip(0, 1), np.float32)

"""How usable a frame is: low when it is blurred, dark or washed out."""

import cv2
import numpy as np

from haustra.arrays import F32, Bools
from haustra.features.masks import erode
from haustra.features.view import View, resize

GOOD = 0.5
"""Frames of at least this quality are searched by default.

It is lenient, because hiding a usable frame is worse than showing a poor one.
"""

_SIDE = 128
_COARSE = 3
"""The step, in pixels, of the coarse detail with which the finest is compared."""
_FLOOR = 1.5
"""In grey levels. Without it, JPEG's block edges would be the fine detail of a total blur."""
_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)


def quality(view: View) -> float:
    """From 0 to 1: the worst of a frame's sharpness, light, and freedom from glare."""
    rgb = resize(view.rgb, _SIDE, _SIDE)
    tissue = resize(view.mask.view(np.uint8) * np.uint8(255), _SIDE, _SIDE) == 255
    if not tissue.any():
        return 0.0
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    levels = np.sort(grey[tissue], kind="stable")
    darkest, brightest = (int(levels[int(share * len(levels))]) for share in (0.02, 0.9))
    glare = np.count_nonzero(levels > 235) / len(levels)
    return min(
        _grade(_sharpness(np.asarray(grey, np.float32), tissue), 0.05, 0.14, 0.4),
        _grade(brightest, 0, 45, 110),
        _grade(1 - glare, 0, 0.5, 0.9),
        _grade(255 - darkest, 0, 65, 120),
    )


def _grade(value: float, useless: float, good: float, perfect: float) -> float:
    return float(np.interp(value, (useless, good, perfect), (0, GOOD, 1)))


def _sharpness(grey: F32, tissue: Bools) -> float:
    """Fine detail over coarse detail, in the direction that movement has blurred most.

    As a ratio it hardly depends on exposure, or on how much there is to see.
    """
    inner = erode(tissue, 2 * _COARSE + 1)[_COARSE:-_COARSE, _COARSE:-_COARSE]
    if not inner.any():
        return 0.0
    fine, coarse = (
        np.array([_detail(grey, inner, step * down, step * across) for down, across in _DIRECTIONS])
        for step in (1, _COARSE)
    )
    # Along a smear little is left at either scale, so it is measured against the other ways too.
    return float((fine / ((coarse + coarse.mean()) / 2 + _FLOOR)).min())


def _detail(grey: F32, inner: Bools, down: int, across: int) -> float:
    """The root mean square of second differences, which smooth shading leaves at zero."""
    before, middle, after = (
        grey[_COARSE + step * down :, _COARSE + step * across :][: len(inner), : len(inner)]
        for step in (-1, 0, 1)
    )
    # The smallest differences are rounding and compression.
    bend = np.maximum(np.abs(before + after - 2 * middle) - 1.5, 0) * inner
    return float(np.sqrt(np.vdot(bend, bend) / np.count_nonzero(inner)))

"""The colour histograms of Ahmad Alyosef and Nürnberger: crisp or fuzzy, whole or in parts."""

import math
import zlib
from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from haustra.arrays import F32, U8, Bools
from haustra.errors import InvalidInputError
from haustra.features.view import FieldOfView

HUES, SATURATIONS, VALUES = 30, 32, 32
BINS = HUES * SATURATIONS
PARTS = 9
SAMPLES = 1 << 17
"""A field of view with more pixels than this is sampled on a regular grid."""

_GRIDS = {0: (1, 1), 3: (3, 1), 9: (3, 3)}
_FULL = np.iinfo(np.uint16).max


@dataclass(frozen=True)
class Binning:
    """One of the paper's histograms. The default is FP-HS with P = 9."""

    fuzzy: bool = True
    value: bool = False
    """Whether V is a third axis."""
    parts: int = PARTS
    """P: none, three horizontal strips, or 3×3."""


@dataclass(frozen=True, eq=False)
class Colour:
    """What is stored of a frame's colour."""

    histograms: F32
    """(10, 960) FP-HS: the whole, then the nine parts, as `histograms_of` gives them."""

    def to_bytes(self) -> bytes:
        """Deflated (10, 960) little-endian uint16, each 65535 × the root of a bin's share."""
        return zlib.compress(np.rint(np.sqrt(self.histograms) * _FULL).astype("<u2").tobytes(), 1)

    @classmethod
    def from_bytes(cls, blob: bytes) -> "Colour":
        try:
            levels = np.frombuffer(zlib.decompress(blob), "<u2").reshape(PARTS + 1, BINS)
        except (zlib.error, ValueError) as error:
            raise InvalidInputError("The stored colour histograms are damaged") from error
        return cls(np.square(levels * np.float32(1 / _FULL)))


def colour_of(rgb: U8, field: FieldOfView) -> Colour:
    """The FP-HS of an (H, W, 3) RGB frame, rounded as storage rounds it."""
    return Colour.from_bytes(Colour(histograms_of(rgb, field, Binning())).to_bytes())


def histograms_of(rgb: U8, field: FieldOfView, binning: Binning) -> F32:
    """(P + 1, bins) histograms of the tissue: the whole field of view, then its parts by rows.

    Bins run over hue, then saturation, then value. A histogram adds up to 1, or to 0 for a part
    with no tissue. As in the paper, hue does not wrap.
    """
    if binning.parts not in _GRIDS:
        raise InvalidInputError(f"A histogram has 0, 3 or 9 parts, not {binning.parts}")
    step = math.ceil(math.sqrt(field.mask.size / SAMPLES))
    sample = rgb[field.window][::step, ::step].astype(np.float32)
    hsv = np.asarray(cv2.cvtColor(sample, cv2.COLOR_RGB2HSV), np.float32)
    shape = (*_GRIDS[binning.parts], HUES, SATURATIONS, VALUES if binning.value else 1)
    counts = np.zeros(shape, np.float32)
    _count(hsv, field.mask[::step, ::step].copy(), binning.fuzzy, counts)
    parts = counts.reshape(shape[0] * shape[1], -1)
    stacked = np.vstack([parts.sum(axis=0), parts[: binning.parts]])
    shares: F32 = stacked / np.maximum(stacked.sum(axis=1, keepdims=True), 0.5)
    return shares


@njit(cache=True, nogil=True)
def _share(fraction: float, bins: int, fuzzy: bool) -> tuple[int, int, float]:
    """The two bins that share a sample at `fraction` of its axis, and the second one's share."""
    if not fuzzy:
        # A sample on an edge belongs to the upper bin, whichever way float32 rounded it.
        nearest = min(int(fraction * bins + 1e-4), bins - 1)
        return nearest, nearest, 0.0
    position = min(max(fraction * bins - 0.5, 0.0), bins - 1.0)
    lower = int(position)
    return lower, min(lower + 1, bins - 1), position - lower


@njit(cache=True, nogil=True)
def _count(hsv: F32, mask: Bools, fuzzy: bool, counts: F32) -> None:
    height, width = mask.shape
    rows, columns, hues, saturations, values = counts.shape
    for y in range(height):
        for x in range(width):
            if not mask[y, x]:
                continue
            row, column = y * rows // height, x * columns // width
            h0, h1, dh = _share(hsv[y, x, 0] / 360, hues, fuzzy)
            s0, s1, ds = _share(hsv[y, x, 1], saturations, fuzzy)
            v0, v1, dv = _share(hsv[y, x, 2] / 255, values, fuzzy)
            for h, wh in ((h0, 1 - dh), (h1, dh)):
                for s, ws in ((s0, 1 - ds), (s1, ds)):
                    counts[row, column, h, s, v0] += wh * ws * (1 - dv)
                    if dv:
                        counts[row, column, h, s, v1] += wh * ws * dv

"""Lowe's SIFT (IJCV 60(2), 2004), with finding keypoints apart from describing them.

Mucosa is so faint that no contrast threshold suits it: callers find every extremum, choose among
them, and pay for describing only those. OpenCV would build its pyramid twice for that, each time
on a doubled 8-bit image. Here the image is not doubled, and a keypoint has one direction.
"""

import math

import cv2
import numpy as np
from numba import njit

from haustra.arrays import F32, U8

LENGTH = 128
_SIGMA = 1.6
_STEPS = 3
"""Scales in an octave."""
_EDGE = 10
"""The largest ratio of principal curvatures."""
_CELL = 3.0
"""The side of each of a descriptor's 4×4 cells, in sigma."""
_DIRECTIONS = 36


class ScaleSpace:
    """The Gaussian pyramid of an (H, W) grey image."""

    def __init__(self, grey: F32) -> None:
        self._octaves: list[F32] = []
        base = cv2.GaussianBlur(grey, (0, 0), math.sqrt(_SIGMA**2 - 0.5**2))
        while min(base.shape) >= 12:
            octave = np.empty((_STEPS + 3, *base.shape), np.float32)
            octave[0] = base
            for step in range(1, len(octave)):
                added = _SIGMA * math.sqrt(4 ** (step / _STEPS) - 4 ** ((step - 1) / _STEPS))
                cv2.GaussianBlur(octave[step - 1], (0, 0), added, dst=octave[step])
            self._octaves.append(octave)
            base = octave[_STEPS, ::2, ::2]

    def extrema(self, floor: float) -> F32:
        """(n, 4) x, y, sigma and signed contrast of the blobs whose contrast passes `floor`.

        Contrast is the difference of Gaussians in grey levels, and is negative for a bright blob.
        """
        found = [np.empty((0, 4), np.float32)]
        for level, octave in enumerate(self._octaves):
            found.append(_extrema(octave[1:] - octave[:-1], floor))
            found[-1][:, :3] *= 2**level
        return np.concatenate(found)

    def describe(self, blobs: F32) -> tuple[F32, U8]:
        """(n,) directions, in radians from x towards y, and (n, 128) descriptors of `extrema`."""
        directions = np.empty(len(blobs), np.float32)
        descriptors = np.empty((len(blobs), LENGTH), np.uint8)
        steps = np.log2(blobs[:, 2] / _SIGMA) * _STEPS
        levels = np.clip((steps - 0.5) // _STEPS, 0, len(self._octaves) - 1)
        for level, octave in enumerate(self._octaves):
            here = levels == level
            directions[here], descriptors[here] = _describe(octave, blobs[here, :3] / 2**level)
        return directions, descriptors


@njit(cache=True, nogil=True)
def _extrema(dog: F32, floor: float) -> F32:
    _, height, width = dog.shape
    found = np.empty((height * width // 8, 4), np.float32)
    count = 0
    peaks = np.zeros(width, np.bool_)
    for s in range(1, _STEPS + 1):
        for y in range(1, height - 1):
            above, row, below = dog[s, y - 1], dog[s, y], dog[s, y + 1]
            # A first pass without branches, which vectorises, leaves one pixel in fifty.
            for x in range(width - 2):
                value, a, b, c, d = row[x + 1], row[x], row[x + 2], above[x + 1], below[x + 1]
                highest = (value > a) & (value >= b) & (value > c) & (value >= d)
                lowest = (value < a) & (value <= b) & (value < c) & (value <= d)
                peaks[x + 1] = (highest | lowest) & (abs(value) > floor)
            for x in range(1, width - 1):
                if peaks[x] and count < len(found) and _is_extreme(dog, s, y, x):
                    count += _locate(dog, s, y, x, found[count])
    return found[:count].copy()


@njit(cache=True, nogil=True)
def _is_extreme(dog: F32, s: int, y: int, x: int) -> bool:
    value = dog[s, y, x]
    for k in range(s - 1, s + 2):
        for j in range(y - 1, y + 2):
            for i in range(x - 1, x + 2):
                if (dog[k, j, i] - value) * value > 0:
                    return False
    return True


@njit(cache=True, nogil=True)
def _locate(dog: F32, s: int, y: int, x: int, blob: F32) -> bool:
    """Fit a quadric around a sample and write its peak to `blob`, unless it lies on an edge."""
    c = dog[s - 1 : s + 2, y - 1 : y + 2, x - 1 : x + 2]
    gx, gy, gs = c[1, 1, 2] - c[1, 1, 0], c[1, 2, 1] - c[1, 0, 1], c[2, 1, 1] - c[0, 1, 1]
    xx = c[1, 1, 2] + c[1, 1, 0] - 2.0 * c[1, 1, 1]
    yy = c[1, 2, 1] + c[1, 0, 1] - 2.0 * c[1, 1, 1]
    ss = c[2, 1, 1] + c[0, 1, 1] - 2.0 * c[1, 1, 1]
    xy = (c[1, 2, 2] - c[1, 2, 0] - c[1, 0, 2] + c[1, 0, 0]) / 4
    xs = (c[2, 1, 2] - c[2, 1, 0] - c[0, 1, 2] + c[0, 1, 0]) / 4
    ys = (c[2, 2, 1] - c[2, 0, 1] - c[0, 2, 1] + c[0, 0, 1]) / 4
    # The Hessian's cofactors.
    cxx, cyy, css = yy * ss - ys * ys, xx * ss - xs * xs, xx * yy - xy * xy
    cxy, cxs, cys = xs * ys - xy * ss, xy * ys - xs * yy, xy * xs - xx * ys
    determinant = xx * cxx + xy * cxy + xs * cxs
    if determinant == 0 or (xx + yy) ** 2 * _EDGE >= (_EDGE + 1) ** 2 * css:
        return False
    dx = -(cxx * gx + cxy * gy + cxs * gs) / (2 * determinant)
    dy = -(cxy * gx + cyy * gy + cys * gs) / (2 * determinant)
    ds = -(cxs * gx + cys * gy + css * gs) / (2 * determinant)
    blob[0], blob[1], blob[2] = x + dx, y + dy, _SIGMA * 2 ** ((s + ds) / _STEPS)
    blob[3] = c[1, 1, 1] + (gx * dx + gy * dy + gs * ds) / 4
    return bool(max(abs(dx), abs(dy), abs(ds)) < 1)


@njit(cache=True, nogil=True)
def _describe(octave: F32, blobs: F32) -> tuple[F32, U8]:
    directions = np.empty(len(blobs), np.float32)
    descriptors = np.empty((len(blobs), LENGTH), np.uint8)
    near, wide = _window(13, 1.5 / 0.7), _window(20, 8)
    for i in range(len(blobs)):
        x, y, sigma = blobs[i]
        image = octave[min(max(round(math.log2(sigma / _SIGMA) * _STEPS), 0), len(octave) - 1)]
        directions[i] = _direction(*_gradients(image, x, y, 0.7 * sigma, 0.0, near))
        _pool(*_gradients(image, x, y, _CELL / 4 * sigma, directions[i], wide), descriptors[i])
    return directions, descriptors


@njit(cache=True, nogil=True)
def _window(side: int, sigma: float) -> F32:
    profile = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / sigma) ** 2).astype(np.float32)
    window: F32 = profile.reshape(-1, 1) * profile
    return window


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _gradients(
    image: F32, x: float, y: float, spacing: float, direction: float, window: F32
) -> tuple[F32, F32]:
    """Weighted magnitudes, and angles in turns, on a grid that is turned to `direction`."""
    side = len(window)
    patch = np.empty((side + 2, side + 2), np.float32)
    cos, sin = spacing * math.cos(direction), spacing * math.sin(direction)
    for j in range(side + 2):
        for i in range(side + 2):
            u, v = i - (side + 1) / 2, j - (side + 1) / 2
            px = min(max(x + u * cos - v * sin, 0.0), image.shape[1] - 1.001)
            py = min(max(y + u * sin + v * cos, 0.0), image.shape[0] - 1.001)
            left, top = np.uint32(px), np.uint32(py)
            a, b = image[top, left], image[top, left + 1]
            c, d = image[top + 1, left], image[top + 1, left + 1]
            upper, lower = a + (b - a) * (px - left), c + (d - c) * (px - left)
            patch[j, i] = upper + (lower - upper) * (py - top)
    magnitudes, turns = np.empty_like(window), np.empty_like(window)
    for j in range(side):
        for i in range(side):
            gx, gy = patch[j + 1, i + 2] - patch[j + 1, i], patch[j + 2, i + 1] - patch[j, i + 1]
            magnitudes[j, i] = math.sqrt(gx * gx + gy * gy) * window[j, i]
            # A cubic stands in for atan2, to within 0.3°, so that the loop vectorises.
            r = (abs(gx) - abs(gy)) / (abs(gx) + abs(gy) + 1e-12)
            turn = 0.125 + (0.0305 * r * r - 0.1549) * r
            turn = 0.5 - turn if gx < 0 else turn
            turns[j, i] = 1 - turn if gy < 0 else turn
    return magnitudes, turns


@njit(cache=True, nogil=True)
def _direction(magnitudes: F32, turns: F32) -> float:
    """The peak of the smoothed histogram of gradient angles."""
    votes = np.zeros(_DIRECTIONS)
    for magnitude, turn in zip(magnitudes.flat, turns.flat):  # noqa: B905
        share = turn * _DIRECTIONS % 1
        votes[int(turn * _DIRECTIONS) % _DIRECTIONS] += magnitude * (1 - share)
        votes[int(turn * _DIRECTIONS + 1) % _DIRECTIONS] += magnitude * share
    for _ in range(6):
        first, before = votes[0], votes[-1]
        for k in range(_DIRECTIONS):
            after = votes[k + 1] if k + 1 < _DIRECTIONS else first
            before, votes[k] = votes[k], before + votes[k] + after
    peak = int(votes.argmax())
    before, top, after = votes[peak - 1], votes[peak], votes[(peak + 1) % _DIRECTIONS]
    offset = (after - before) / (2 * (2 * top - before - after) + 1e-12)
    return float((peak + offset) / _DIRECTIONS % 1 * math.tau)


@njit(cache=True, nogil=True, fastmath=True)
def _pool(magnitudes: F32, turns: F32, descriptor: U8) -> None:
    """Share 20×20 gradients among 4×4 cells of 8 angles, then normalise, clip and normalise."""
    cells = np.zeros((6, 6, 8), np.float32)
    for j in range(20):
        for i in range(20):
            down, across = (j % 4 + 0.5) / 4, (i % 4 + 0.5) / 4
            # Angles count anticlockwise, as in OpenCV's descriptors.
            eighths = 8 - turns[j, i] * 8
            angle, share = int(eighths), eighths - int(eighths)
            for row, row_share in ((j // 4, 1 - down), (j // 4 + 1, down)):
                for column, column_share in ((i // 4, 1 - across), (i // 4 + 1, across)):
                    weight = magnitudes[j, i] * row_share * column_share
                    cells[row, column, angle & 7] += weight * (1 - share)
                    cells[row, column, (angle + 1) & 7] += weight * share
    values = cells[1:5, 1:5].flatten()
    values = np.minimum(values, np.float32(0.2 * math.sqrt((values * values).sum())))
    gain = 512 / (math.sqrt((values * values).sum()) + 1e-12)
    for k in range(LENGTH):
        descriptor[k] = min(int(values[k] * gain + 0.5), 255)

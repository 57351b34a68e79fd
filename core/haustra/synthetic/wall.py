"""The wall of a stretch of bowel: a radius around a bending centre line.

Lengths are in units of the lumen's usual radius. The bowel runs along z, and the camera is near 0.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from haustra.arrays import F32
from haustra.synthetic.noise import Stream, generator, log_uniform, ramp, smooth_noise

START, STEP, ROWS, COLUMNS = -3.0, 1 / 32, 448, 160
_Z = (START + STEP * np.arange(ROWS, dtype=np.float32))[:, None]
_ANGLE = np.linspace(-np.pi, np.pi, COLUMNS, endpoint=False, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Wall:
    radius: F32
    """(ROWS, COLUMNS + 1), by z and by angle from −π to π. Negative where the lumen has closed."""
    centre: F32
    """(ROWS, 2), the centre line's x and y."""

    def centre_at(self, z: float) -> F32:
        return np.array([*self.centre[round((z - START) / STEP)], z], np.float32)


@lru_cache(maxsize=16)
def build_wall(seed: int) -> Wall:
    rng = generator(Stream.WALL, seed)
    chamber = rng.random() < 0.2
    relief = _lumps(rng) + _wrinkles(rng, chamber)
    if not chamber or rng.random() < 0.3:
        relief -= _haustra(rng)
    radius = _calibre(rng, chamber) * np.maximum(1 + relief, 0.12) * _ends(rng) - 0.01
    return Wall(np.hstack([radius, radius[:, :1]]).astype(np.float32), _centre_line(rng))


def _noise(rng: Generator, along: int, around: int) -> F32:
    return smooth_noise(rng, (ROWS, COLUMNS), (along, around))


def _centre_line(rng: Generator) -> F32:
    slope = np.zeros((ROWS, 2), np.float32)
    for first, last in ((0.5, 3.0), (2.5, 6.0), (5.0, 8.0)):
        at, length = rng.uniform(first, last), rng.uniform(1.0, 2.5)
        slope += ramp(_Z, at, at + length) * rng.normal(0, 0.5, 2).clip(-0.9, 0.9)
    return np.asarray(np.cumsum(slope.clip(-1.3, 1.3), axis=0) * STEP, np.float32)


def _calibre(rng: Generator, chamber: bool) -> F32:
    """The radius without folds: oval or triangular, wider and narrower along its length."""
    oval = rng.uniform(0, 0.22) * np.cos(2 * _ANGLE + rng.uniform(0, 7) + _Z * rng.normal(0, 0.3))
    corners = rng.uniform(0, 0.1) * np.cos(3 * _ANGLE + rng.uniform(0, 7) + _Z * rng.normal(0, 0.2))
    swell = np.exp(rng.uniform(0.03, 0.2) * _noise(rng, 7, 3))
    if chamber:
        swell *= 1 + rng.uniform(0.3, 1.2) * np.exp(-(((_Z - rng.uniform(0.5, 3)) / 2) ** 2))
    return np.asarray((1 + oval + corners) * swell, np.float32)


def _ends(rng: Generator) -> F32:
    """Close the lumen behind the camera, and ahead in a dome (a caecum) or a funnel."""
    end = rng.uniform(2.5, 6.0) if rng.random() < 0.3 else rng.uniform(7.0, 10.8)
    closing = np.clip(1 - (end - _Z) / rng.uniform(1.0, 2.2), 0, 1)
    ahead = (1 - closing**2) ** rng.uniform(0.5, 1.3)
    return np.asarray(ahead * np.sqrt(np.clip(_Z - START - STEP, 0, 1)), np.float32)


def _lumps(rng: Generator) -> F32:
    roughness = log_uniform(rng, 0.25, 1.8)
    return np.float32(roughness) * (0.04 * _noise(rng, 20, 9) + 0.009 * _noise(rng, 52, 22))


def _wrinkles(rng: Generator, chamber: bool) -> F32:
    """Soft ridges: around a bowel that is not fully inflated, or along it like a stomach's."""
    lengthwise = rng.random() < (0.7 if chamber else 0.15)
    cells = (12, int(rng.integers(12, 30))) if lengthwise else (int(rng.integers(30, 75)), 5)
    ridges = np.exp(-rng.uniform(1.0, 3.0) * _noise(rng, *cells) ** 2)
    height = log_uniform(rng, 0.01, 0.13) * ramp(_noise(rng, 9, 4), -1.0, 0.8)
    return np.asarray(-height * ridges, np.float32)


def _haustra(rng: Generator) -> F32:
    """How far the folds stand into the lumen: rings, crescents, and triangles of three."""
    folds = np.zeros((ROWS, COLUMNS), np.float32)
    spacing, tallest = log_uniform(rng, 0.45, 1.5), rng.uniform(0.15, 0.55)
    thickness, taenia = log_uniform(rng, 0.075, 0.24), rng.uniform(0, 7)
    z = START + rng.uniform(1, 2)
    while z < 10:
        tilt = rng.normal(0, 0.2) * np.cos(_ANGLE + rng.uniform(0, 7))
        crest = z + tilt + 0.05 * smooth_noise(rng, (1, COLUMNS), (1, 6))
        height = tallest * rng.uniform(0.4, 1.1) * _outline(rng, taenia)
        near = slice(max(0, int((z - 1.5 - START) / STEP)), int((z + 1.5 - START) / STEP))
        across = (_Z[near] - crest) / (thickness * rng.uniform(0.8, 1.4))
        fold = height / (1 + across**2 / 2) ** 2 * ramp(np.abs(_Z[near] - z), 1.45, 1.0)
        folds[near] = np.hypot(folds[near], fold)
        z += spacing * rng.uniform(0.6, 1.4)
    return folds


def _outline(rng: Generator, taenia: float) -> F32:
    """(COLUMNS,) share of a fold's full height at each angle."""
    side = 0.5 + 0.5 * np.cos(_ANGLE + rng.uniform(0, 7))
    crescent = rng.uniform(0.3, 1.0)
    triangle = rng.uniform(0, 0.3) * (1 + np.cos(3 * _ANGLE + taenia + rng.normal(0, 0.4)))
    return np.asarray((1 - crescent + 1.15 * crescent * side**1.5) * (1 - triangle), np.float32)

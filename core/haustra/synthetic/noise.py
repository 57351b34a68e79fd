"""Seeded random sources. Each purpose has its own stream, so one seed may serve several."""

from enum import IntEnum
from functools import cache

import numpy as np
from numpy.random import Generator

from haustra.arrays import F32


class Stream(IntEnum):
    WALL = 1
    SCENE = 2
    REVISIT = 3
    LOOK = 4
    TEXTURE = 5
    SURFACE = 6
    SENSOR = 7
    TOWER = 8
    FIELD = 9
    SCREEN = 10


def generator(stream: Stream, seed: int) -> Generator:
    return np.random.default_rng([stream, seed])


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def smooth_noise(rng: Generator, shape: tuple[int, int], cells: tuple[int, int]) -> F32:
    """(rows, columns) of noise that tiles, has unit variance and varies about once a cell."""
    grid = rng.standard_normal(cells, np.float32)
    return _kernel(shape[0], cells[0]) @ grid @ _kernel(shape[1], cells[1]).T


@cache
def _kernel(samples: int, cells: int) -> F32:
    """(samples, cells) Gaussian weights around a circle."""
    apart = np.arange(samples)[:, None] * cells / samples - np.arange(cells)
    apart = (apart + cells / 2) % cells - cells / 2
    # The cut-off keeps out denormal numbers, which slow a matrix product tenfold.
    weights = np.exp(-(apart**2)) * (np.abs(apart) < 4)
    return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True), np.float32)


def ramp(values: F32, low: float, high: float) -> F32:
    """Rise smoothly from 0 at `low` to 1 at `high`."""
    t = np.clip((values - low) / (high - low), 0, 1)
    return np.asarray(t * t * (3 - 2 * t), np.float32)

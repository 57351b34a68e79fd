"""Tiles of mucosal pattern, and their projection onto a surface."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import F32, U8
from haustra.synthetic.geometry import Surface
from haustra.synthetic.noise import Stream, generator, smooth_noise

_SIDE = 512
_TILES = 12


def project(rng: Generator, surface: Surface, grain: float) -> F32:
    """(4, size, size) of pattern fixed to the wall, from a tile `grain` radii long.

    The first layer is vessels, 0 to 1. Broad patches, ripples and pits follow, each of about
    unit variance. The tile is cast along three axes and blended, so folds do not stretch it.
    """
    tile = _tile(int(rng.integers(_TILES)))
    texels = surface.points * (_SIDE / grain) + rng.random((3, 1, 1), np.float32) * _SIDE
    texels -= np.floor(texels / _SIDE) * _SIDE
    weights = np.square(np.square(surface.normals)) + 1e-6
    weights /= weights.sum(axis=0)
    layers = np.zeros((4, *surface.depth.shape), np.float32)
    for axis in range(3):
        across, down = texels[axis - 1], texels[axis - 2]
        cast = cv2.remap(tile, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        layers += weights[axis] * np.stack(cv2.split(cast))
    # Detail finer than a pixel would alias, so it fades with distance.
    footprint = surface.distance * (2 * _SIDE / grain / len(surface.depth))
    layers[0] /= 1 + np.square(footprint / 6)
    layers[2:] /= 1 + np.square(footprint / 4)
    return layers


@cache
def _tile(number: int) -> F32:
    rng = generator(Stream.TEXTURE, number)

    def noise(cells: int) -> F32:
        return smooth_noise(rng, (_SIDE, _SIDE), (cells, cells))

    vessels = _vessels(rng).astype(np.float32) / 255
    vessels = 0.8 * cv2.GaussianBlur(vessels, (0, 0), 0.7) + cv2.GaussianBlur(vessels, (0, 0), 4)
    vessels *= np.clip(0.8 + 0.3 * noise(6), 0.1, 1.3)
    patches = 0.8 * noise(5) + 0.5 * noise(13) + 0.28 * noise(36) + 0.16 * noise(100)
    ripples = 0.75 * noise(30) + 0.65 * noise(90)
    return np.dstack([vessels.clip(0, 1), patches, ripples, noise(220)]).astype(np.float32)


def _vessels(rng: Generator) -> U8:
    """Wandering, branching trees, drawn past the tile's edges and folded back so that it tiles."""
    canvas = np.zeros((3 * _SIDE, 3 * _SIDE), np.uint8)
    trunks = int(rng.integers(12, 26))
    growing = [(_SIDE * (1 + rng.random(2)), rng.uniform(0, 7), 3) for _ in range(trunks)]
    while growing:
        start, heading, order = growing.pop()
        steps = 7 + 9 * order
        headings = heading + np.cumsum(rng.normal(0, 0.2, steps)) + rng.normal(0, 0.35, steps)
        path = start + np.cumsum(4 * np.c_[np.cos(headings), np.sin(headings)], axis=0)
        line = np.rint(16 * np.vstack([start, path])).astype(np.int32)
        shade, width = 70 + 45 * order, 2 if order == 3 else 1
        cv2.polylines(canvas, [line], False, (shade,), width, cv2.LINE_AA, shift=4)
        forks = rng.integers(steps, size=3 if order else 0)
        growing += [(path[n], headings[n] + rng.normal(0, 0.9), order - 1) for n in forks]
    return np.asarray(canvas.reshape(3, _SIDE, 3, _SIDE).max(axis=(0, 2)), np.uint8)

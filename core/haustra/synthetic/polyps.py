"""Polyps, each built from a few capsules on a point of the wall."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from haustra.arrays import F32
from haustra.synthetic.geometry import Solid, as_point, unit


@dataclass(frozen=True, eq=False)
class Bed:
    """Where a polyp grows: a point of the wall, the wall's normal, and the polyp's radius."""

    point: F32
    normal: F32
    size: float

    def tangent(self, rng: Generator) -> F32:
        return unit(np.cross(self.normal, rng.standard_normal(3, np.float32)))


def flat(rng: Generator, bed: Bed) -> list[Solid]:
    """A low plaque of half-sunken lobes."""
    radius = 0.55 * bed.size
    sunken = bed.point - bed.normal * radius * rng.uniform(0.0, 0.5)
    centres = [sunken + bed.tangent(rng) * bed.size * rng.uniform(0.2, 0.7) for _ in range(5)]
    return [Solid(as_point(sunken), as_point(c), radius, 0.25 * radius) for c in centres]


def sessile(rng: Generator, bed: Bed) -> list[Solid]:
    centre = bed.point + bed.normal * bed.size * rng.uniform(-0.45, 0.6)
    return _head(rng, bed, centre)


def stalked(rng: Generator, bed: Bed) -> list[Solid]:
    lean = unit(bed.normal + bed.tangent(rng) * rng.uniform(0.2, 1.5))
    centre = bed.point + lean * bed.size * rng.uniform(1.3, 2.2)
    stalk = Solid(
        as_point(bed.point), as_point(centre), bed.size * rng.uniform(0.3, 0.55), 0.7 * bed.size
    )
    return [stalk, *_head(rng, bed, centre)]


KINDS: tuple[Callable[[Generator, Bed], list[Solid]], ...] = (
    flat,
    sessile,
    sessile,
    sessile,
    stalked,
)


def _head(rng: Generator, bed: Bed, centre: F32) -> list[Solid]:
    """An oval that is smooth, or covered in lobes."""
    half = bed.tangent(rng) * bed.size * rng.uniform(0, 0.4)
    lobes = int(rng.integers(3, 10)) if rng.random() < 0.55 else 0
    core = bed.size * (0.75 if lobes else 0.9)
    fillet = bed.size * rng.uniform(0.06, 0.4)
    solids = [Solid(as_point(centre - half), as_point(centre + half), core, fillet)]
    crease = bed.size * rng.uniform(0.06, 0.25)
    for _ in range(lobes):
        outward = unit(rng.standard_normal(3, np.float32) + 0.5 * bed.normal)
        lobe = as_point(
            centre + half * rng.uniform(-1, 1) + outward * core * rng.uniform(0.55, 0.9)
        )
        solids.append(Solid(lobe, lobe, bed.size * rng.uniform(0.3, 0.55), crease))
    return solids

"""Seeded choices of a site and a view of it."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import F32
from haustra.synthetic import polyps
from haustra.synthetic.geometry import (
    Camera,
    Point,
    Scene,
    Solid,
    as_point,
    cast,
    find_surface,
    render_depth,
    unit,
)
from haustra.synthetic.noise import Stream, generator
from haustra.synthetic.wall import build_wall

_CLEARANCE = 0.24
_AROUND = np.array(
    [
        unit(np.array(corner, np.float32) - 1)
        for corner in np.ndindex(3, 3, 3)
        if corner != (1, 1, 1)
    ]
)


def random_scene(seed: int) -> Scene:
    """A view down the lumen, along a wall or close to it; most have a polyp, some a tool."""
    rng = generator(Stream.SCENE, seed)
    low, high = ((0, 25), (20, 50), (45, 90))[rng.choice(3, p=(0.45, 0.35, 0.2))]
    scene = _view(rng, rng.uniform(low, high))
    for _ in range(rng.choice(4, p=(0.3, 0.55, 0.1, 0.05))):
        scene = _with_polyp(rng, scene, rng.uniform(0.1, 0.52))
    return _with_tool(rng, scene) if rng.random() < 0.07 else scene


def polyp_scene(seed: int) -> Scene:
    """A view with the lumen and one polyp both in plain sight."""
    rng = generator(Stream.SCENE, seed)
    while True:
        scene = _with_polyp(rng, _view(rng, rng.uniform(10, 35)), rng.uniform(0.18, 0.28))
        surface = find_surface(scene, 32)
        open_lumen = surface.depth[4:-4, 4:-4].max() > 3.5 * np.median(surface.depth)
        if open_lumen and surface.polyp[8:-8, 8:-8].mean() > 0.13 > surface.polyp.mean():
            return scene


def lesion_scene(seed: int) -> Scene:
    """A view as an endoscopist would keep it: close to one polyp, or to a mass of several."""
    rng = generator(Stream.SCENE, seed)
    scene = _view(rng, rng.uniform(10, 85))
    around = rng.normal(8, 2), rng.normal(8, 2)
    if rng.random() < 0.6:
        return _with_polyp(rng, scene, rng.uniform(0.12, 0.7), around, scatter=1)
    size = rng.uniform(0.12, 0.36)
    for _ in range(rng.integers(3, 6)):
        scene = _with_polyp(rng, scene, size * rng.uniform(0.7, 1.3), around, scatter=7 * size)
    return scene


def revisit(
    scene: Scene, seed: int, *, shift: float = 0.1, degrees: float = 5.0, roll: float = 0.0
) -> Scene:
    """The same site from a camera moved by up to `shift` radii and turned by up to `degrees`.

    The picture then turns anticlockwise by `roll` degrees. A move stops short of the wall.
    """
    rng = generator(Stream.REVISIT, seed)
    heading, pivot = (unit(rng.standard_normal(3, np.float32)) for _ in range(2))
    way = min(shift * rng.random(), 0.7 * float(cast(scene, heading[None])[0]))
    position = np.array(scene.camera.position, np.float32) + way * heading
    axes = _turned(np.array(scene.camera.axes, np.float32), pivot, degrees * rng.random())
    return replace(scene, camera=_posed(scene.camera, position, _turned(axes, axes[2], roll)))


def _view(rng: Generator, off_axis: float) -> Scene:
    """A bare wall, from a camera that looks `off_axis` degrees away from the lumen."""
    while True:
        wall_seed = int(rng.integers(2**62))
        lumen = build_wall(wall_seed).centre_at(rng.uniform(1.5, 3.0))
        for _ in range(6):
            position = np.array([*rng.normal(0, 0.3, 2), rng.uniform(-0.6, 0.6)], np.float32)
            ahead = unit(lumen - position)
            right = unit(np.cross(ahead, rng.standard_normal(3, np.float32)))
            axes = _turned(np.stack([right, np.cross(ahead, right), ahead]), right, off_axis)
            axes = _turned(axes, axes[2], rng.uniform(0, 360))
            lens = Camera((0, 0, 0), _rows(axes), rng.uniform(0.65, 1.1), rng.uniform(0, 0.25))
            scene = Scene(wall_seed, (), _posed(lens, position, axes))
            if _is_clear(scene):
                return scene


def _is_clear(scene: Scene) -> bool:
    """Whether the camera has room on every side, and is not pressed against what it sees."""
    return bool(cast(scene, _AROUND).min() > _CLEARANCE and np.median(render_depth(scene, 8)) > 0.4)


def _with_polyp(
    rng: Generator,
    scene: Scene,
    apparent_size: float,
    around: tuple[float, float] = (8, 8),
    scatter: float = 3,
) -> Scene:
    """Grow a polyp in view, whose radius is `apparent_size` times its distance, if one fits.

    `around` and `scatter` place it, in sixteenths of the picture's side.
    """
    surface = find_surface(scene, 16)
    for _ in range(8):
        row, column = np.clip(rng.normal(around, scatter), 2, 13).astype(int)
        distance = float(surface.distance[row, column])
        size = min(apparent_size * distance, 0.55)
        bed = polyps.Bed(surface.points[:, row, column], surface.normals[:, row, column], size)
        solids = polyps.KINDS[rng.integers(len(polyps.KINDS))](rng, bed)
        grown = replace(scene, solids=(*scene.solids, *solids))
        if distance < 2.6 and _is_clear(grown):
            return grown
    return scene


def _with_tool(rng: Generator, scene: Scene) -> Scene:
    """Push a catheter out of the working channel, which lies beside the lens."""
    position, axes = (np.array(v, np.float32) for v in (scene.camera.position, scene.camera.axes))
    side = _turned(axes, axes[2], rng.uniform(20, 160))[0]
    reach = float(cast(scene, axes[2:])[0])
    start = position + side * rng.uniform(0.22, 0.3)
    tip = position + side * rng.uniform(0.05, 0.2) + axes[2] * min(reach * rng.uniform(0.6, 1), 1.2)
    tool = Solid(as_point(start), as_point(tip), rng.uniform(0.035, 0.07), 0.005, metal=True)
    return replace(scene, solids=(*scene.solids, tool))


def _turned(axes: F32, pivot: F32, degrees: float) -> F32:
    rotation, _ = cv2.Rodrigues(pivot.astype(np.float64) * np.radians(degrees))
    return np.asarray(axes @ rotation.T, np.float32)


def _posed(camera: Camera, position: F32, axes: F32) -> Camera:
    return replace(camera, position=as_point(position), axes=_rows(axes))


def _rows(axes: F32) -> tuple[Point, Point, Point]:
    return as_point(axes[0]), as_point(axes[1]), as_point(axes[2])

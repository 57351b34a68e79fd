"""A site in the bowel, a camera in it, and what the camera's rays meet."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from haustra.arrays import F32
from haustra.synthetic.march import SOLID_FIELDS, describe, march
from haustra.synthetic.wall import build_wall

Point = tuple[float, float, float]
_COARSE = 4


@dataclass(frozen=True)
class Solid:
    """A capsule that joins the wall with a fillet: a polyp's head, lobe or stalk, or a tool."""

    start: Point
    end: Point
    radius: float
    fillet: float
    metal: bool = False


@dataclass(frozen=True)
class Camera:
    position: Point
    axes: tuple[Point, Point, Point]
    """Unit vectors to the image's right, to its bottom, and along the line of sight."""
    spread: float
    """The tangent of half the field's angle, before distortion."""
    barrel: float


@dataclass(frozen=True)
class Scene:
    """One site in a colon and the view of it. Lengths are in units of the lumen's radius."""

    wall_seed: int
    solids: tuple[Solid, ...]
    camera: Camera


@dataclass(frozen=True, eq=False)
class Surface:
    """What each pixel sees: (3, size, size) vectors in the bowel's axes, or (size, size) values."""

    rays: F32
    points: F32
    normals: F32
    distance: F32
    depth: F32
    polyp: F32
    metal: F32


def as_point(vector: NDArray[np.floating]) -> Point:
    return float(vector[0]), float(vector[1]), float(vector[2])


def unit(vector: F32) -> F32:
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def cast(scene: Scene, rays: F32) -> F32:
    """(n,) distance from the camera to the surface along (n, 3) unit rays."""
    return march(*_arguments(scene), rays, np.zeros(len(rays), np.float32))


def render_depth(scene: Scene, size: int = 256) -> F32:
    """(size, size) depth along the line of sight, in units of the lumen's radius."""
    _, distance = _trace(scene, size)
    return _depth(scene.camera, distance)


def find_surface(scene: Scene, size: int) -> Surface:
    rays, distance = _trace(scene, size)
    found = describe(*_arguments(scene), rays, distance.ravel()).reshape(5, size, size)
    planes = np.ascontiguousarray(rays.T).reshape(3, size, size)
    points = np.array(scene.camera.position, np.float32)[:, None, None] + planes * distance
    depth = _depth(scene.camera, distance)
    return Surface(planes, points, found[:3], distance, depth, found[3] * (1 - found[4]), found[4])


def _trace(scene: Scene, size: int) -> tuple[F32, F32]:
    """Each ray starts just short of the nearest hit among a coarse pass's neighbouring rays."""
    few = max(size // _COARSE, min(size, 48))
    coarse = cast(scene, _rays(scene.camera, few)).reshape(few, few)
    nearest = cv2.resize(cv2.erode(coarse, np.ones((3, 3), np.uint8)), (size, size))
    rays = _rays(scene.camera, size)
    starts = np.asarray(0.97 * nearest, np.float32).ravel()
    return rays, march(*_arguments(scene), rays, starts).reshape(size, size)


def _depth(camera: Camera, distance: F32) -> F32:
    ahead = _lens(camera.spread, camera.barrel, len(distance))[:, 2]
    return distance * ahead.reshape(distance.shape)


def _rays(camera: Camera, size: int) -> F32:
    return _lens(camera.spread, camera.barrel, size) @ np.array(camera.axes, np.float32)


@lru_cache(maxsize=2)
def _lens(spread: float, barrel: float, size: int) -> F32:
    """(size², 3) unit rays in the camera's own axes."""
    steps = (np.arange(size, dtype=np.float32) + 0.5) * (2 / size) - 1
    x, y = np.meshgrid(steps, steps)
    squared = x * x + y * y
    stretch = spread * (1 + barrel * squared)
    ahead = 1 / np.sqrt(1 + squared * stretch**2)
    return np.stack([x * stretch * ahead, y * stretch * ahead, ahead], axis=-1).reshape(-1, 3)


def _arguments(scene: Scene) -> tuple[F32, F32, F32, F32]:
    wall = build_wall(scene.wall_seed)
    rows = [(*s.start, *s.end, s.radius, s.fillet, s.metal) for s in scene.solids]
    solids = np.array(rows, np.float32).reshape(-1, SOLID_FIELDS)
    return wall.radius, wall.centre, solids, np.array(scene.camera.position, np.float32)

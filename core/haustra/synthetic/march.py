"""Ray marching through the lumen. Points and directions are float32 rows of x, y, z."""

import math

import numpy as np
from numba import njit

from haustra.arrays import F32
from haustra.synthetic.wall import COLUMNS, ROWS, START, STEP

FARTHEST = 16.0
SOLID_FIELDS = 9
"""A solid's row: its two ends, its radius, the width of its fillet, and 1 if it is metal."""


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _turns(y: float, x: float) -> float:
    """atan2 as a share of the circle from −π, within 0.0003 and several times faster."""
    ratio = (abs(y) - abs(x)) / (abs(y) + abs(x) + 1e-12)
    squared = ratio * ratio
    quarter = 0.125 + ratio * (0.158400 + squared * (-0.045900 + squared * 0.012500))
    half = quarter if x >= 0 else 0.5 - quarter
    return 0.5 + half if y >= 0 else 0.5 - half


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _to_wall(radius: F32, centre: F32, x: float, y: float, z: float) -> float:
    along = min(max((z - START) / STEP, 0.0), ROWS - 1.001)
    row = np.uint32(along)
    below = np.uint32(row + 1)
    a = along - row
    x -= centre[row, 0] + a * (centre[below, 0] - centre[row, 0])
    y -= centre[row, 1] + a * (centre[below, 1] - centre[row, 1])
    around = min(max(_turns(y, x) * COLUMNS, 0.0), COLUMNS - 0.001)
    column = np.uint32(around)
    beside = np.uint32(column + 1)
    b = around - column
    near = radius[row, column] + b * (radius[row, beside] - radius[row, column])
    far = radius[below, column] + b * (radius[below, beside] - radius[below, column])
    return float(near + a * (far - near) - math.sqrt(x * x + y * y))


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _to_solid(solids: F32, n: int, x: float, y: float, z: float) -> float:
    x, y, z = x - solids[n, 0], y - solids[n, 1], z - solids[n, 2]
    u, v, w = solids[n, 3] - solids[n, 0], solids[n, 4] - solids[n, 1], solids[n, 5] - solids[n, 2]
    t = min(max((x * u + y * v + z * w) / (u * u + v * v + w * w + 1e-9), 0.0), 1.0)
    return float(math.sqrt((x - t * u) ** 2 + (y - t * v) ** 2 + (z - t * w) ** 2) - solids[n, 6])


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _room(radius: F32, centre: F32, solids: F32, count: int, x: float, y: float, z: float) -> float:
    """Room to the wall and the first `count` solids, negative inside tissue."""
    room = _to_wall(radius, centre, x, y, z)
    for n in range(count):
        solid, fillet = _to_solid(solids, n, x, y, z), solids[n, 7]
        overlap = max(fillet - abs(room - solid), 0.0)
        room = min(room, solid) - overlap * overlap / (4 * fillet)
    return room


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _keep_in_reach(solids: F32, origin: F32, dx: float, dy: float, dz: float, kept: F32) -> int:
    """Copy to `kept` the solids that a ray passes closely, and count them."""
    count = 0
    for n in range(len(solids)):
        x = 0.5 * (solids[n, 0] + solids[n, 3])
        y = 0.5 * (solids[n, 1] + solids[n, 4])
        z = 0.5 * (solids[n, 2] + solids[n, 5])
        half = math.sqrt(
            (x - solids[n, 0]) ** 2 + (y - solids[n, 1]) ** 2 + (z - solids[n, 2]) ** 2
        )
        x, y, z = x - origin[0], y - origin[1], z - origin[2]
        reach = half + solids[n, 6] + 1.5 * solids[n, 7] + 0.02
        if x * x + y * y + z * z - (x * dx + y * dy + z * dz) ** 2 < reach * reach:
            for field in range(SOLID_FIELDS):
                kept[count, field] = solids[n, field]
            count += 1
    return count


@njit(cache=True, nogil=True, fastmath=True)
def march(radius: F32, centre: F32, solids: F32, origin: F32, rays: F32, starts: F32) -> F32:
    """(n,) distance to the first surface along (n, 3) unit rays, searched from `starts` on."""
    distances = np.empty(len(rays), np.float32)
    kept = np.empty_like(solids)
    x, y, z = origin[0], origin[1], origin[2]
    for n in range(len(rays)):
        dx, dy, dz = rays[n, 0], rays[n, 1], rays[n, 2]
        count = _keep_in_reach(solids, origin, dx, dy, dz, kept)
        before, room_before = 0.0, 1.0
        t, room, refinements = float(starts[n]), 0.0, 0
        after, room_after = -1.0, 0.0
        while refinements < 3 and t < FARTHEST:
            room = _room(radius, centre, kept, count, x + t * dx, y + t * dy, z + t * dz)
            if room > 0:
                before, room_before = t, room
            else:
                after, room_after = t, room
            if after < 0:
                # Room is measured across the bowel, so it overstates the way to a steep fold.
                t += min(0.5 * room, 0.1) + 0.004 + 0.012 * t
            else:
                t = before + (after - before) * room_before / (room_before - room_after)
                refinements += 1
        distances[n] = min(t, FARTHEST)
    return distances


@njit(cache=True, nogil=True, fastmath=True)
def describe(radius: F32, centre: F32, solids: F32, origin: F32, rays: F32, distances: F32) -> F32:
    """(5, n) for the rays' hits: the unit normal, then the shares of polyp and of metal."""
    surface = np.zeros((5, len(rays)), np.float32)
    kept = np.empty_like(solids)
    for n in range(len(rays)):
        dx, dy, dz, t = rays[n, 0], rays[n, 1], rays[n, 2], distances[n]
        count = _keep_in_reach(solids, origin, dx, dy, dz, kept)
        x, y, z = origin[0] + t * dx, origin[1] + t * dy, origin[2] + t * dz
        u = v = w = 0.0
        # Differences over a whole cell of the wall's table hide its facets.
        for e in (-STEP / 2, STEP / 2):
            u += e * _room(radius, centre, kept, count, x + e, y, z)
            v += e * _room(radius, centre, kept, count, x, y + e, z)
            w += e * _room(radius, centre, kept, count, x, y, z + e)
        length = math.sqrt(u * u + v * v + w * w) + 1e-12
        surface[0, n], surface[1, n], surface[2, n] = u / length, v / length, w / length
        wall = _to_wall(radius, centre, x, y, z)
        for k in range(count):
            share = 0.5 + (wall - _to_solid(kept, k, x, y, z)) / (0.7 * kept[k, 7] + 0.01)
            material = 3 + int(kept[k, 8])
            surface[material, n] = max(surface[material, n], min(share, 1.0))
    return surface

"""A scene and a look, brought together in one picture."""

from dataclasses import dataclass

from haustra.arrays import F32, U8, Bools
from haustra.synthetic.geometry import Scene, find_surface
from haustra.synthetic.look import Look
from haustra.synthetic.sensor import capture
from haustra.synthetic.shading import shade


@dataclass(frozen=True, eq=False)
class Rendering:
    rgb: U8
    """(size, size, 3)."""
    depth: F32
    """(size, size) along the line of sight, in units of the lumen's radius. Larger is farther."""
    polyp: Bools
    """(size, size), True on polyps."""


def render(scene: Scene, look: Look, size: int = 256) -> Rendering:
    surface = find_surface(scene, size)
    rgb = capture(shade(surface, scene.camera, look), look)
    return Rendering(rgb, surface.depth, surface.polyp > 0.5)

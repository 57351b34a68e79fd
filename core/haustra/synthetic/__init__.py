"""A seeded renderer of colonoscopy frames with their true depth.

A `Scene` is a shape and a camera; a `Look` is everything else. The two are independent, so one
site can be seen again under other light, and one light over other sites.
"""

from haustra.synthetic.frame import Rendering, render
from haustra.synthetic.geometry import Scene, render_depth
from haustra.synthetic.look import Look, clean_look, random_look
from haustra.synthetic.scene import lesion_scene, polyp_scene, random_scene, revisit
from haustra.synthetic.tower import random_field, tower_frame

FIRST_HELD_OUT_SEED = 1_000_000_000
"""Scenes and looks from this seed up are for evaluation, and are never trained on."""

__all__ = [
    "FIRST_HELD_OUT_SEED",
    "Look",
    "Rendering",
    "Scene",
    "clean_look",
    "lesion_scene",
    "polyp_scene",
    "random_field",
    "random_look",
    "random_scene",
    "render",
    "render_depth",
    "revisit",
    "tower_frame",
]

"""Colour and light. Images are (3, size, size) float32 RGB as displayed, 0 to 1."""

from statistics import NormalDist

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import F32
from haustra.synthetic.geometry import Camera, Surface, unit
from haustra.synthetic.look import Colour, Deposit, Lamp, Look, Tissue
from haustra.synthetic.noise import Stream, generator, ramp
from haustra.synthetic.texture import project


def shade(surface: Surface, camera: Camera, look: Look) -> F32:
    rng = generator(Stream.SURFACE, look.seed)
    pattern = project(rng, surface, look.tissue.grain)
    albedo = _mucosa(surface, look.tissue, pattern)
    for deposit in look.deposits:
        albedo += (_planes(deposit.colour) - albedo) * _cover(rng, surface, deposit, pattern)
    albedo += (_planes(look.tool) - albedo) * surface.metal

    facing = _facing(surface, camera, look.lamp)
    light = _light(surface, look.lamp, facing)
    tint = _planes((1, 1 + look.lamp.warmth, 1 + 1.15 * look.lamp.warmth))
    image = albedo * np.exp(np.log(light) * tint)
    # A sensor rolls off towards white, and does not clip.
    image /= np.sqrt(np.sqrt(1 + 0.7 * np.square(np.square(image))))
    glint = _highlights(rng, facing, look.tissue.wetness, pattern) * np.minimum(1.8 * light, 1)
    return np.asarray(image + (1.05 - image) * glint, np.float32)


def _planes(colour: Colour) -> F32:
    return np.array(colour, np.float32)[:, None, None]


def _mucosa(surface: Surface, tissue: Tissue, pattern: F32) -> F32:
    vessels, patches, ripples, pits = pattern
    colour = _planes(tissue.colour)
    colour = colour + (_planes(tissue.polyp) - colour) * surface.polyp
    blood = (
        1.3 * tissue.vessels * vessels * (1 - 0.85 * surface.polyp)
        + tissue.mottling * (1.6 * patches + ripples * (0.5 + surface.polyp))
        + tissue.pits * pits * (0.08 + 0.3 * surface.polyp)
    )
    return np.asarray(colour * np.exp(blood * np.log(_planes(tissue.blood))), np.float32)


def _cover(rng: Generator, surface: Surface, deposit: Deposit, pattern: F32) -> F32:
    """(size, size) share of the tissue's colour that a deposit hides."""
    if deposit.pooled:
        down = unit(rng.standard_normal(3, np.float32) * np.array([1, 1, 0.2], np.float32))
        height = np.tensordot(down, surface.points, 1)
        level = float(np.quantile(height[::8, ::8], 1 - deposit.cover))
        return deposit.opacity * ramp(height, level, level + 0.2 * deposit.softness)
    threshold = NormalDist().inv_cdf(1 - deposit.cover) * 0.85
    specks = rng.uniform(0, 0.9) ** 2
    field = rng.choice([-1, 1]).item() * pattern[1] * (1 - specks) + pattern[2] * specks
    return deposit.opacity * ramp(field, threshold, threshold + deposit.softness)


def _facing(surface: Surface, camera: Camera, lamp: Lamp) -> F32:
    """The cosine between each normal and the way to the lamp, which sits beside the lens."""
    beside = np.array(lamp.offset, np.float32) @ np.array(camera.axes[:2], np.float32)
    way = beside[:, None, None] - surface.rays * surface.distance
    cosine = (way * surface.normals).sum(axis=0) / np.sqrt(np.square(way).sum(axis=0))
    return np.asarray(cosine.clip(0, 1), np.float32)


def _light(surface: Surface, lamp: Lamp, facing: F32) -> F32:
    """Brightness after the camera's automatic exposure."""
    size = len(facing)
    log_distance = np.log(surface.distance + 0.1)
    reach = size // 24 * 2 + 1
    behind = log_distance - cv2.blur(cv2.blur(log_distance, (reach, reach)), (reach, reach))
    light = np.exp(
        -lamp.falloff * log_distance
        + lamp.vignette * np.log(surface.depth / surface.distance)
        + lamp.slant * np.log(lamp.glow + facing)
        - lamp.creases * (2.5 * behind).clip(-0.1, 0.5)
    )
    metered = light[::4, ::4]
    level = 0.5 * float(metered.mean() + np.quantile(metered, 0.85))
    return np.asarray(light * (lamp.exposure / level), np.float32)


def _highlights(rng: Generator, facing: F32, wetness: float, pattern: F32) -> F32:
    """Glints where the rippled film of mucus faces the lamp, over a faint sheen."""
    ripples = rng.uniform(0.05, 0.16) * pattern[2] + rng.uniform(0.02, 0.12) * pattern[3]
    across = rng.uniform(0.1, 0.25) * pattern[1] + 0.1 * pattern[3]
    tilt = np.hypot(np.arccos(facing) - 0.1 + ripples, across)
    glints = ramp(tilt, 0.001 + 0.075 * wetness, 0.025 * wetness)
    return np.asarray(np.minimum(glints + 0.1 * wetness * facing**8, 1), np.float32)

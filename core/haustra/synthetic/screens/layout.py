"""Lay out one screen: the border, the field, what lies over both, and the way to the archive."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import U8
from haustra.synthetic.noise import Stream, generator, log_uniform
from haustra.synthetic.screens.graphics import (
    any_colour,
    draw_panel,
    draw_thumbnail,
    fill,
    write_block,
)
from haustra.synthetic.screens.pictures import random_picture, random_room
from haustra.synthetic.screens.shapes import Box, blend, coverage, random_outline

_ASPECTS = 16 / 9, 16 / 9, 16 / 10, 4 / 3, 4 / 3, 5 / 4, 1.15, 1.15, 1, 0.85


@dataclass(frozen=True, eq=False)
class Screen:
    rgb: U8
    """(H, W, 3)."""
    aperture: U8
    """(H, W), 255 inside the endoscope's image, whether or not something lies over it."""
    overlay: U8
    """(H, W), 255 under an inset or a bar."""


def random_screen(seed: int, tissues: U8, height: int) -> Screen:
    """A screen around one of the (n, S, S, 3) rendered `tissues`. One in six has no border."""
    rng = generator(Stream.SCREEN, seed)
    width = round(height * rng.choice(_ASPECTS))
    border = _border_colour(rng)
    overlay = np.zeros((height, width), np.uint8)
    if rng.random() < 1 / 6:
        content = random_room if rng.random() < 0.45 else random_picture
        box, rgb = Box(0, 0, width, height), content(rng, tissues, height, width)
        aperture, busy = np.full_like(overlay, 255), rng.random() < 0.2
    else:
        box, busy = _field_box(rng, height, width), True
        aperture = coverage(random_outline(rng), box, height, width)
        rgb = _surroundings(rng, tissues, box, border, height, width)
        rgb = _with_field(rng, tissues, rgb, box, aperture, border)
    if busy:
        for covered in _draw_insets(rng, rgb, tissues, box, border) + _draw_bars(rng, rgb):
            overlay[covered.window] = 255
        for _ in range(rng.integers(6)):
            x, y = rng.choice([0.01, 0.8, rng.random()], 2) * (width, height)
            write_block(rng, rgb, round(x), round(y), height)
    return Screen(_captured(rng, rgb), aperture, overlay)


def _border_colour(rng: Generator) -> list[float]:
    kind = rng.random()
    if kind < 0.45:
        return [0, 0, 0]
    if kind < 0.78:
        return [float(level) for level in rng.integers(1, 30) + rng.integers(0, 4, 3)]
    return any_colour(rng, 110 if kind < 0.93 else 255)


def _field_box(rng: Generator, height: int, width: int) -> Box:
    if rng.random() < 0.4 and width < 1.5 * height:
        # Cropped to the field, more or less. Some sides have a thin margin, and some are cut.
        left, top, right, bottom = rng.choice([0, 0.04, 0.1, -0.08], 4) * rng.random(4)
        if rng.random() < 0.3:
            left = top = right = bottom = 0
        size = round(width * (1 - left - right)), round(height * (1 - top - bottom))
        return Box(round(width * left), round(height * top), *size)
    down = min(height, width) * min(1, rng.uniform(0.5, 1.2))
    down *= rng.uniform(1, 1.35) if rng.random() < 0.08 else 1
    across = min(down * max(1, rng.uniform(0.9, 1.4)), 1.1 * width)
    x, y = (0.5 if rng.random() < 0.4 else np.clip(rng.uniform(-0.1, 1.1), 0, 1) for _ in "xy")
    return Box(round(x * (width - across)), round(y * (height - down)), round(across), round(down))


def _surroundings(
    rng: Generator, tissues: U8, field: Box, border: list[float], height: int, width: int
) -> U8:
    rgb = np.empty((height, width, 3), np.uint8)
    fill(rgb, border)
    right, foot = field.x + field.width, field.y + field.height
    gap = round(height * rng.choice([0, 0.03, 0.1]) * rng.random())
    margins = [
        Box(0, 0, field.x - gap, height),
        Box(right + gap, 0, width, height),
        Box(0, 0, width, field.y - gap),
        Box(0, foot + gap, width, height),
    ]
    colour, chance = _border_colour(rng), rng.choice([0, 0, 0.4, 1])
    for margin in margins:
        if rng.random() < chance:
            draw_panel(rng, rgb, margin, colour if rng.random() < 0.7 else any_colour(rng))
    if rng.random() < 0.4:
        across = round(field.width * rng.uniform(0.12, 0.5))
        down = round(across * rng.uniform(0.7, 1))
        x = int(rng.choice([field.x - gap - across, right + gap, 2, width - across - 2]))
        y, count = int(rng.integers(max(1, height - down))), rng.choice([1, 1, 2, 5])
        for place in range(count):
            if not (box := Box(x, y - place * (down + gap // 2), across, down)).overlaps(field):
                draw_thumbnail(rng, rgb, box, tissues, border)
    return rgb


def _with_field(
    rng: Generator, tissues: U8, rgb: U8, box: Box, aperture: U8, border: list[float]
) -> U8:
    height, width = rgb[box.window].shape[:2]
    content = random_room if rng.random() < 0.06 else random_picture
    picture = content(rng, tissues, height, width)
    if max(border) < 35 and rng.random() < 0.7:
        # The tissue's black is the border's black.
        picture = np.asarray(cv2.convertScaleAbs(picture, alpha=0.95, beta=min(border)), np.uint8)
    shown = aperture
    if rng.random() < 0.15:
        # A rigid or fibre-optic endoscope's rim is out of focus.
        side = 3 + 2 * round(height * rng.uniform(0, 0.012))
        shown = np.asarray(cv2.blur(aperture, (side, side)), np.uint8)
    rgb[box.window] = blend(rgb[box.window], picture, shown[box.window])
    return rgb


def _draw_insets(
    rng: Generator, rgb: U8, tissues: U8, field: Box, border: list[float]
) -> list[Box]:
    """Position guides, blacked-out blocks and pictures in the picture: mostly in a corner."""
    boxes = []
    for _ in range(rng.choice(3, p=[0.6, 0.33, 0.07])):
        width = round(field.width * rng.uniform(0.12, 0.45))
        height = round(field.height * rng.uniform(0.08, 0.45))
        shares = rng.random(2) if rng.random() < 0.3 else rng.integers(0, 2, 2).astype(float)
        shares += rng.uniform(-0.25, 0.25, 2) * (rng.random() < 0.35)
        x, y = shares * (field.width - width, field.height - height) + (field.x, field.y)
        box, kind = Box(round(x), round(y), width, height), rng.random()
        if kind < 0.35:
            fill(rgb[box.window], border if rng.random() < 0.5 else [0, 0, 0])
        elif kind < 0.6:
            draw_panel(rng, rgb, box, any_colour(rng))
        elif kind < 0.88:
            draw_thumbnail(rng, rgb, box, tissues, border)
        elif (area := rgb[box.window]).size:
            area[:] = random_room(rng, tissues, *area.shape[:2])
        boxes.append(box)
    return boxes


def _draw_bars(rng: Generator, rgb: U8) -> list[Box]:
    """Status and title bars along the screen's edges, which may touch or cut the field."""
    height, width = rgb.shape[:2]
    boxes = []
    for side in rng.choice(4, rng.choice(3, p=[0.62, 0.28, 0.1]), p=[0.3, 0.5, 0.1, 0.1]):
        size = max(2, round(height * log_uniform(rng, 0.012, 0.12)))
        top, bottom = Box(0, 0, width, size), Box(0, height - size, width, size)
        left, right = Box(0, 0, size, height), Box(width - size, 0, size, height)
        boxes.append((top, bottom, left, right)[side])
        draw_panel(rng, rgb, boxes[-1], any_colour(rng, rng.choice([90, 255])))
    return boxes


def _captured(rng: Generator, rgb: U8) -> U8:
    """An analogue cable's blur and noise, a capture card's stray line, and compression."""
    if rng.random() < 0.2:
        rgb = np.asarray(cv2.GaussianBlur(rgb, (5, 3), rng.uniform(0.5, 1.5)), np.uint8)
    if rng.random() < 0.3:
        height, width = rgb.shape[:2]
        spread = rng.integers(2, 8)
        noise = rng.integers(0, spread, (height // 2, width // 2, 3), np.uint8)
        grain = cv2.resize(noise, (width, height))
        rgb = np.asarray(cv2.addWeighted(rgb, 1, grain, 1, -spread / 3), np.uint8)
    if rng.random() < 0.08:
        np.rot90(rgb, int(rng.integers(4)))[0] = any_colour(rng)
    if rng.random() < 0.6:
        _, packed = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 99))])
        rgb = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR), np.uint8)
    return rgb

"""What a tower or a capture program draws: writing, symbols, panels and thumbnails."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import U8
from haustra.synthetic.noise import log_uniform
from haustra.synthetic.screens.pictures import random_picture
from haustra.synthetic.screens.shapes import Box, blend, coverage, random_outline

_LETTERS = list(string.ascii_letters + 3 * string.digits + "    :/-.")


def any_colour(rng: Generator, brightest: float = 255) -> list[float]:
    """Greys are as likely as vivid colours."""
    colour = rng.uniform(0, brightest) * rng.uniform(rng.choice([0, 0.5, 1]), 1, 3)
    return [float(round(channel)) for channel in colour]


def fill(area: U8, colour: list[float]) -> None:
    cv2.rectangle(area, (0, 0), area.shape[1::-1], colour, cv2.FILLED)


def write_block(rng: Generator, area: U8, x: int, y: int, screen_height: int) -> None:
    """A few lines of writing and symbols from a top left corner. It is cut at the area's edge."""
    size = screen_height * log_uniform(rng, 0.012, 0.045)
    ink = [rng.uniform(170, 255)] * 3 if rng.random() < 0.7 else any_colour(rng)
    longest, pitch = rng.integers(4, 20), size * rng.uniform(1.2, 2)
    for line in range(1, rng.integers(2, 7)):
        foot = round(y + line * pitch)
        if rng.random() < 0.8:
            text = "".join(rng.choice(_LETTERS, rng.integers(2, longest)))
            cv2.putText(area, text, (x, foot), cv2.FONT_HERSHEY_SIMPLEX, size / 24, ink, 1)
        elif rng.random() < 0.5:
            cv2.circle(area, (x + round(size), foot), round(size * rng.uniform(0.5, 2)), ink, 1)
        else:
            for left in x + 1.3 * size * np.arange(rng.integers(1, 7)):
                corners = (round(left), round(foot - size)), (round(left + size) - 1, foot)
                cv2.rectangle(area, *corners, ink, cv2.FILLED)


def draw_panel(rng: Generator, screen: U8, box: Box, colour: list[float]) -> None:
    """A bar or a panel, perhaps with a gradient, buttons, writing and a line around it."""
    area = screen[box.window]
    if not area.size:
        return
    height, width = area.shape[:2]
    fill(area, colour)
    if rng.random() < 0.15:
        ends = np.array([[colour], [np.multiply(colour, rng.uniform(0.3, 1.5)).clip(0, 255)]])
        area[:] = cv2.resize(ends.astype(np.uint8), (width, height))
    for _ in range(rng.integers(6) if rng.random() < 0.3 else 0):
        x, y = rng.integers(0, (width, height)).tolist()
        size = (len(screen) * rng.uniform(0.02, (0.2, 0.07))).astype(int).tolist()
        cv2.rectangle(area, (x, y, *size), any_colour(rng), int(rng.choice([1, cv2.FILLED])))
    for _ in range(rng.integers(4) if rng.random() < 0.7 else 0):
        x, y = rng.integers(0, (width, max(1, height - len(screen) // 25))).tolist()
        write_block(rng, area, x, y, len(screen))
    if rng.random() < 0.2:
        cv2.rectangle(area, (0, 0, width, height), any_colour(rng), 1)


def draw_thumbnail(rng: Generator, screen: U8, box: Box, tissues: U8, border: list[float]) -> None:
    """A second picture, such as the live view beside a frozen one, or an earlier capture."""
    area = screen[box.window]
    if not area.size:
        return
    height, width = area.shape[:2]
    picture = random_picture(rng, tissues, height, width)
    if rng.random() < 0.5:
        fill(area, border)
        shape = coverage(random_outline(rng), Box(0, 0, width, height), height, width)
        picture = blend(area, picture, shape)
    area[:] = picture
    if rng.random() < 0.3:
        cv2.rectangle(area, (0, 0, width, height), any_colour(rng), 1)

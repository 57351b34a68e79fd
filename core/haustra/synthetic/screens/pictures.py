"""What an endoscope may show, with all that could be taken for the edge of its field."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from haustra.arrays import U8
from haustra.synthetic.noise import log_uniform, smooth_noise
from haustra.synthetic.screens.shapes import blend


def random_picture(rng: Generator, tissues: U8, height: int, width: int) -> U8:
    """A (height, width, 3) view, made from one of the (n, S, S, 3) rendered `tissues`."""
    picture = _recoloured(rng, _part_of(rng, tissues, height, width))
    if rng.random() < 0.5:
        picture = _roughened(rng, picture)
    if rng.random() < 0.35:
        _draw_debris(rng, picture)
    if rng.random() < 0.3:
        picture = _under_shadow(rng, picture)
    if rng.random() < 0.12:
        picture = _with_glare(rng, picture)
    if rng.random() < 0.15:
        picture = _with_instrument(rng, picture)
    if rng.random() < 0.1:
        _draw_cap(rng, picture)
    if rng.random() < 0.3:
        _draw_highlights(rng, picture)
    return picture


def random_room(rng: Generator, tissues: U8, height: int, width: int) -> U8:
    """A view outside the body, or a photograph: things of any colour on a lit ground."""
    grey = rng.uniform(15, 240)
    picture = _shaded(rng, tissues, height, width, grey * rng.uniform(0.7, 1.1, 3))
    for _ in range(rng.integers(1, 9)):
        centre = rng.uniform(0.15, 0.85, 2) * (width, height)
        size = rng.uniform(0.08, 0.75, 2) * height
        place = centre.tolist(), size.tolist(), rng.uniform(0, 180)
        shape = np.zeros((height, width), np.uint8)
        if rng.random() < 0.4:
            cv2.ellipse(shape, place, 255, cv2.FILLED)
        else:
            cv2.fillConvexPoly(shape, cv2.boxPoints(place).astype(np.int32), 255)
        colour = rng.uniform(10, 255) * rng.uniform(rng.random(), 1, 3)
        cv2.copyTo(_shaded(rng, tissues, height, width, colour), shape, picture)
    for _ in range(rng.integers(4)):
        _draw_debris(rng, picture)
    return _roughened(rng, picture) if rng.random() < 0.8 else picture


def _draw_debris(rng: Generator, picture: U8) -> None:
    """A cluster of stark specks and blots, like blood, stool, foam or a villous polyp's lobes."""
    height, width = picture.shape[:2]
    middle, spread = rng.uniform(0.1, 0.9, 2), rng.uniform(0.03, 0.2)
    ground = picture[int(middle[1] * height), int(middle[0] * width)]
    tints = rng.uniform(0.15, 1.8, (4, 1)) * rng.uniform(rng.random(), 1, (4, 3))
    colours = ((ground + 20.0) * tints).tolist()
    count = rng.integers(10, 120)
    centres = rng.normal(middle, spread, (count, 2)) * (width, height)
    sizes = rng.exponential(height * log_uniform(rng, 0.008, 0.04), (count, 2)) + 1
    for number, (centre, size) in enumerate(zip(centres.tolist(), sizes.tolist(), strict=True)):
        cv2.ellipse(picture, (centre, size, 47 * number), colours[number % 4], cv2.FILLED)


def _roughened(rng: Generator, picture: U8) -> U8:
    """Real tissue has more fine texture than rendered tissue, and processors sharpen it."""
    height, width = picture.shape[:2]
    grain = log_uniform(rng, 1.5, 6)
    cells = round(height / grain) + 1, round(width / grain) + 1
    depth = round(log_uniform(rng, 3, 45))
    texture = cv2.resize(rng.integers(128 - depth, 128 + depth, cells, np.uint8), (width, height))
    rough = cv2.multiply(picture, cv2.cvtColor(texture, cv2.COLOR_GRAY2RGB), scale=1 / 128)
    amount = rng.uniform(0, 1.5)
    sharpened = cv2.addWeighted(rough, 1 + amount, cv2.blur(rough, (5, 5)), -amount, 0)
    return np.asarray(sharpened, np.uint8)


def _shaded(
    rng: Generator, tissues: U8, height: int, width: int, colour: NDArray[np.float64]
) -> U8:
    grey = cv2.extractChannel(_part_of(rng, tissues, height, width), 1)
    contrast = rng.uniform(0.15, 1)
    levels = np.linspace(1 - contrast / 2, 1 + contrast, 256)[:, None, None] * colour
    return np.asarray(cv2.applyColorMap(grey, levels.clip(0, 255).astype(np.uint8)), np.uint8)


def _part_of(rng: Generator, tissues: U8, height: int, width: int) -> U8:
    tissue = np.rot90(tissues[rng.integers(len(tissues))], int(rng.integers(4)))
    side = round(len(tissue) * min(1, rng.uniform(0.5, 1.3)))
    top, left = rng.integers(0, len(tissue) - side + 1, 2)
    part = np.ascontiguousarray(tissue[top : top + side, left : left + side])
    return np.asarray(cv2.resize(part, (width, height)), np.uint8)


def _recoloured(rng: Generator, picture: U8) -> U8:
    gain = log_uniform(rng, 0.2, 1.8) if rng.random() < 0.25 else rng.uniform(0.9, 1.3)
    gammas = log_uniform(rng, 0.65, 1.6) * rng.uniform(0.85, 1.15, 3)
    levels = np.linspace(0, 1, 256)[:, None] ** gammas * gain * rng.uniform(0.85, 1.15, 3)
    # Some processors crush the darkest tissue to the border's black.
    crushed = 255 * levels - rng.choice([0, 0, 0, 0, 8, 20])
    picture = np.asarray(cv2.LUT(picture, crushed.clip(0, 255).astype(np.uint8)[None]), np.uint8)
    if rng.random() < 0.25:
        mixing = rng.dirichlet([0.5] * 3, 3)
        picture = np.asarray(cv2.transform(picture, mixing), np.uint8)
    return picture


def _patch(rng: Generator, height: int, width: int) -> U8:
    """A ragged blot, which often lies at the rim, with an edge that is sharp in places."""
    side = 64
    y, x = np.ogrid[:side, :side]
    centre, radii = rng.uniform(0, side, 2), side * rng.uniform(0.14, 0.42, 2)
    inside = 1 - np.hypot((y - centre[0]) / radii[0], (x - centre[1]) / radii[1])
    inside += rng.uniform(0, 0.2) * smooth_noise(rng, (side, side), (5, 5))
    steepness = log_uniform(rng, 1.5, 14) * np.exp(0.8 * smooth_noise(rng, (side, side), (3, 3)))
    steps = (inside * steepness).astype(np.float32)
    return np.asarray(cv2.resize(255 * steps + 200, (width, height)).clip(0, 255), np.uint8)


def _under_shadow(rng: Generator, picture: U8) -> U8:
    left = 0 if rng.random() < 0.25 else rng.uniform(0, 0.2)
    dark = np.asarray(cv2.convertScaleAbs(picture, alpha=left), np.uint8)
    return blend(picture, dark, _patch(rng, *picture.shape[:2]))


def _with_glare(rng: Generator, picture: U8) -> U8:
    bright = np.asarray(cv2.convertScaleAbs(picture, alpha=2, beta=rng.uniform(80, 255)), np.uint8)
    return blend(picture, bright, _patch(rng, *picture.shape[:2]))


def _with_instrument(rng: Generator, picture: U8) -> U8:
    """A rod of any colour, which comes in from the rim."""
    height, width = picture.shape[:2]
    angle = rng.uniform(0, 2 * np.pi)
    start = (0.5 + 0.75 * np.array([np.cos(angle), np.sin(angle)])) * (width, height)
    ends = start.astype(int).tolist(), (rng.uniform(0.3, 0.7, 2) * (width, height)).astype(int)
    colour = rng.uniform(10, 255) * rng.uniform(rng.random(), 1, 3)
    thickness = height * rng.uniform(0.05, 0.28)
    rod = picture.copy()
    for share in np.linspace(1, 0.1, 6):
        shade = (colour * (1.3 - 0.8 * share)).tolist()
        cv2.line(rod, ends[0], ends[1].tolist(), shade, max(1, round(thickness * share)))
    return np.asarray(cv2.addWeighted(rod, 0.9, picture, 0.1, 0), np.uint8)


def _draw_cap(rng: Generator, picture: U8) -> None:
    """The rim of a clear cap on the endoscope's tip."""
    height, width = picture.shape[:2]
    centre = (rng.uniform(0.38, 0.62, 2) * (width, height)).astype(int).tolist()
    radius = round(height * rng.uniform(0.38, 0.62))
    thickness = 1 + round(height * rng.uniform(0, 0.1))
    ringed = picture.copy()
    cv2.circle(ringed, centre, radius, [rng.uniform(0, 255)] * 3, thickness, cv2.LINE_AA)
    share = rng.uniform(0.15, 0.6)
    cv2.addWeighted(ringed, share, picture, 1 - share, 0, picture)


def _draw_highlights(rng: Generator, picture: U8) -> None:
    height, width = picture.shape[:2]
    middle, spread = rng.random(2), rng.uniform(0.05, 0.4)
    for _ in range(rng.integers(5, 50)):
        centre = rng.normal(middle, spread) * (width, height)
        size = rng.exponential(0.008 * height, 2) + 1
        place = centre.tolist(), size.tolist(), rng.uniform(0, 180)
        cv2.ellipse(picture, place, (255, 250, 245), cv2.FILLED)

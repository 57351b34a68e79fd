"""Pieces of real stills with made-up writing on them, as the stroke network learns from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import F32, U8, Bools
from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import decode_picture
from haustra.features.masks import dilate, resize_mask
from haustra.features.view import resize
from haustra_workers.cleaning.sample import Sample, grey
from haustra_workers.cleaning.training.lettering import random_line

HEIGHT, WIDTH = 128, 192
_WRITTEN_SIDE = 0.32
"""Kvasir's own writing, which has no labels, is in this share of a still, at its left."""
_VISIBLE = 7
"""The grey levels by which ink must change a pixel to show at all."""


@dataclass(frozen=True, eq=False)
class Still:
    rgb: U8
    tissue: Bools

    @classmethod
    def read(cls, path: Path) -> "Still":
        rgb = decode_picture(path.read_bytes())
        tissue = find_field_of_view(rgb).frame_mask(*rgb.shape[:2])
        unwritten = np.s_[:, round(_WRITTEN_SIDE * rgb.shape[1]) :]
        return cls(rgb[unwritten].copy(), tissue[unwritten].copy())


@dataclass(frozen=True, eq=False)
class Example:
    layers: U8
    """(HEIGHT, WIDTH, 6): the raised page and the picture."""
    written: F32
    """(HEIGHT, WIDTH): 1 in each line's box."""
    scored: Bools
    """False on a line that does not show, of which nothing can be learnt."""


def random_example(rng: Generator, stills: Sequence[Still], cjk_font: Path) -> Example:
    # A large frame is written on and compressed first, and shrunk to a sample afterwards.
    zoom = 1.0 if rng.random() < 0.6 else rng.uniform(1, 1.9)
    size = round(WIDTH * zoom), round(HEIGHT * zoom)
    pieces = [
        _piece(rng, stills[int(rng.integers(len(stills)))]) for _ in range(rng.integers(1, 4))
    ]
    piece = max(pieces, key=_glitter)
    rgb = _recoloured(rng, resize(piece.rgb, *size))
    written, hidden = np.zeros((2, *rgb.shape[:2]), np.bool_)
    for _ in range(rng.choice([0, 0, 1, 2, 2, 3])):
        _write_block(rng, rgb, written, hidden, zoom, cjk_font)
    picture = resize(_recorded(rng, rgb), WIDTH, HEIGHT)
    tissue = resize_mask(piece.tissue, HEIGHT, WIDTH)
    if rng.random() < 0.1:
        tissue[:] = True
    return Example(
        np.dstack([Sample.of(picture, tissue).raised(), picture]),
        (resize(written.view(np.uint8) * np.uint8(255), WIDTH, HEIGHT) / 255).astype(np.float32),
        ~resize_mask(hidden & ~written, HEIGHT, WIDTH),
    )


def _piece(rng: Generator, still: Still) -> Still:
    """A part of a still that is mostly tissue, turned any way."""
    while True:
        turns = int(rng.integers(4))
        rgb, tissue = np.rot90(still.rgb, turns), np.rot90(still.tissue, turns)
        scale = min(math.exp(rng.uniform(-0.35, 0.7)), len(rgb) / HEIGHT, rgb.shape[1] / WIDTH)
        height, width = int(HEIGHT * scale), int(WIDTH * scale)
        # Pieces at the field's edge are favoured, for towers write there.
        y, x = (
            round(room * np.clip(rng.uniform(-0.1, 1.1), 0, 1))
            for room in (len(rgb) - height, rgb.shape[1] - width)
        )
        window = np.s_[y : y + height, x : x + width]
        if tissue[window][::8, ::8].mean() > 0.3:
            return Still(rgb[window], tissue[window])


def _glitter(piece: Still) -> float:
    """Highlights are what is most like writing, and what hides it best."""
    return float((piece.rgb[::4, ::4, 1] > 200).mean())


def _recoloured(rng: Generator, rgb: U8) -> U8:
    """As another maker's processor, another light or a dye might show it."""
    mix = np.diag(np.exp(rng.normal(0, 0.1, 3) + rng.uniform(-0.25, 0.25)))
    if rng.random() < 0.15:
        mix = 0.4 * mix + 0.6 * mix[rng.permutation(3)]
    if rng.random() < 0.1:
        mix *= rng.uniform(0.2, 0.7)
    shown = cv2.transform(rgb, mix)
    if rng.random() < 0.5:
        sharpening = rng.uniform(0.3, 2)
        blurred = cv2.GaussianBlur(shown, (0, 0), rng.uniform(0.7, 1.8))
        shown = cv2.addWeighted(shown, 1 + sharpening, blurred, -sharpening, 0)
    return np.asarray(shown, np.uint8)


def _write_block(
    rng: Generator, rgb: U8, written: Bools, hidden: Bools, zoom: float, cjk_font: Path
) -> None:
    """Write lines one under another, and mark each line's box as `written` or as `hidden`."""
    size = max(8, round(zoom * 7 * 5.5 ** (rng.random() ** 1.5)))
    colour, opacity = _random_ink(rng)
    outlined = rng.random() < 0.12
    places = rng.integers((-size // 2, -2 * size), np.subtract(written.shape, (4, 24)), (6, 2))
    if colour.min() > 180 and rng.random() < 0.6:
        light = cv2.blur(grey(rgb), (5 * size, size), anchor=(0, 0))
        places = places[np.argsort(light[*np.maximum(places, 0).T])[::-1]]
    y, x = places[0].tolist()
    for _ in range(rng.choice([1, 1, 2, 3])):
        line = random_line(rng, size, cjk_font)
        alpha = line[max(0, -y) : max(0, len(rgb) - y), max(0, -x) : rgb.shape[1] - x]
        box = np.s_[max(0, y) : max(0, y) + len(alpha), max(0, x) : max(0, x) + alpha.shape[1]]
        y += round(size * rng.uniform(1.1, 1.8))
        if not alpha.any() or (written | hidden)[box].any():
            continue
        under = rgb[box].astype(np.float32)
        over = under.copy()
        if outlined:
            over *= 1 - cv2.dilate(alpha, np.ones((3, 3), np.uint8))[..., None]
        over += (colour - over) * alpha[..., None] * opacity
        rgb[box] = np.rint(over)
        shows = (np.abs(over - under).mean(2) > _VISIBLE).any(0, keepdims=True)
        if shows.sum() > size and len(alpha) > 0.4 * len(line):
            written[box] |= dilate(shows, 6 * size + 1, 1)
        hidden[box] = True


def _random_ink(rng: Generator) -> tuple[F32, float]:
    """A colour and an opacity."""
    kind = rng.choice(["white", "pale", "bright", "any", "dark"], p=[0.35, 0.2, 0.2, 0.1, 0.15])
    colour = {
        "white": np.full(3, 255),
        "pale": rng.uniform(195, 245) + rng.uniform(-10, 10, 3),
        "bright": rng.permutation([255, rng.uniform(0, 255), rng.uniform(0, 90)]),
        "any": rng.uniform(0, 255, 3),
        "dark": rng.uniform(0, 50) + rng.uniform(0, 10, 3),
    }[kind]
    return np.asarray(colour, np.float32), rng.uniform(0.4, 0.9) if rng.random() < 0.3 else 1


def _recorded(rng: Generator, rgb: U8) -> U8:
    """Through a video cable perhaps, and saved as JPEG."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    if rng.random() < 0.2:
        bgr = cv2.GaussianBlur(bgr, (0, 0), rng.uniform(0.4, 0.9))
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 99))])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), np.uint8)

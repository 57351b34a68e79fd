"""Identifiers written into real frames, with a record of every pixel that they touch."""

import string
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from haustra.features.masks import bounding_box, dilate, erode, outlines, resize_mask
from haustra.features.view import resize

_FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
TUNING_FONTS = "DejaVuSans", "DejaVuSansMono-Bold", "STIXGeneral", "cmss10", "DejaVuSerif-Italic"
REPORT_FONTS = (
    *("DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "DejaVuSans-Oblique"),
    *("STIXGeneralBol", "STIXGeneralItalic", "cmtt10", "cmr10", "Pillow"),
)
INKS = {
    "white": (255, 255, 255, 1),
    "outlined": (255, 255, 255, 1),
    "yellow": (255, 240, 60, 1),
    "green": (70, 255, 90, 1),
    "blue": (40, 80, 255, 1),
    "cyan": (40, 240, 255, 1),
    "black": (10, 10, 10, 1),
    "white on bright": (255, 255, 255, 1),
    "pale on bright": (240, 235, 225, 1),
    "translucent on bright": (255, 255, 255, 0.6),
}
"""Red, green, blue and opacity. Those "on bright" go on the frame's brightest tissue."""
SMALL_PRINT = (
    ("white", 13, 1080),
    ("white", 22, 2160),
    ("green", 18, 1080),
    ("blue", 18, 1080),
    ("cyan", 18, 1080),
)
"""An ink, the font's size in pixels and the frame's height."""
_CJK_NAMES = (
    "山田 太郎",
    "佐藤 花子",
    "王小明",
    "李 静",
    "陳 大文",
    "タナカ イチロウ",
    "すずき あい",
)
_FAMILY = "Okafor Lindqvist Li Abernathy Nguyen Gill Wojcik Fry Castillo Haddad Iyer Quigley"
_GIVEN = "Amy Jill Maximilian Yusuf Ingrid Bo Philippa Ravi Olga Jiri"


@dataclass(frozen=True, eq=False)
class Canvas:
    rgb: np.ndarray
    tissue: np.ndarray
    """(H, W): the lit field, found without the code under test."""
    glyphs: np.ndarray
    """(H, W): every pixel that the planted writing touches at all."""


@dataclass(frozen=True)
class Overlay:
    lines: tuple[str, ...]
    font: str
    """One of Matplotlib's, or the path of a TrueType file."""
    size: float
    """The font's, as a share of the field's height. It is never drawn under 9 pixels."""
    ink: str
    pitch: float
    place: tuple[float, float]
    """Across and down, from 0 to 1 of the room that the field leaves. The edge may cut it."""


def random_overlay(rng, fonts, ink):
    name = f"{rng.choice(_FAMILY.split())}, {rng.choice(_GIVEN.split())}"
    identifier = rng.choice(["ID ", "MRN:", ""]) + "".join(rng.choice(list(string.digits), 8))
    born = f"{rng.integers(1, 29):02d}/{rng.integers(1, 13):02d}/{rng.integers(1925, 2005)}"
    lines = (name.upper() if rng.random() < 0.5 else name), identifier, born
    size = float(np.exp(rng.uniform(np.log(0.016), np.log(0.055))))
    return Overlay(lines, str(rng.choice(fonts)), size, ink, rng.uniform(1.15, 1.7), _place(rng))


def scattered(overlay, rng):
    """Each line in a place of its own, where no neighbour gives it away."""
    return [replace(overlay, lines=(line,), place=_place(rng)) for line in overlay.lines]


def _place(rng):
    return tuple(np.clip(rng.uniform(-0.15, 1.15, 2), 0, 1))


def as_it_is(rgb):
    lit = rgb.max(axis=2) > max(20, int(rgb[:8, :8].max(axis=2).mean()) + 8)
    # Kvasir's position guide is a green panel.
    lit &= rgb[..., 1].astype(int) - rgb[..., 0] < 90
    return Canvas(rgb, _largest_body(lit), np.zeros_like(lit))


def _largest_body(lit):
    """Without thin marks such as letters, and without holes."""
    side = len(lit) // 50 | 1
    body = np.zeros(lit.shape, np.uint8)
    cv2.fillPoly(body, [max(outlines(dilate(erode(lit, side), side)), key=cv2.contourArea)], 1)
    return body.view(bool)


def in_olympus_layout(canvas, times=1):
    """1920×1080 or some times that, with the field at the right and a panel to its left."""
    box, height, width = bounding_box(canvas.tissue), 1080 * times, 1350 * times
    tissue = np.zeros((height, 1920 * times), bool)
    rgb, field = np.zeros((*tissue.shape, 3), np.uint8), np.s_[:, 550 * times : 1900 * times]
    rgb[field] = resize(canvas.rgb[box], width, height)
    tissue[field] = resize_mask(canvas.tissue[box], height, width)
    return Canvas(rgb, tissue, np.zeros_like(tissue))


def settled(overlay, canvas):
    """The overlay, moved onto the canvas's brightest tissue if its ink asks for that."""
    if not overlay.ink.endswith("bright"):
        return overlay
    box = bounding_box(canvas.tissue)
    rows, columns = _drawn(overlay, canvas.tissue[box].shape[0]).shape
    light = cv2.cvtColor(canvas.rgb[box], cv2.COLOR_RGB2GRAY) * canvas.tissue[box]
    mean = cv2.blur(light, (columns, rows), anchor=(0, 0))[:-rows, :-columns]
    y, x = np.unravel_index(mean.argmax(), mean.shape)
    return replace(overlay, place=(x / mean.shape[1], y / len(mean)))


def planted(canvas, overlay, box=None):
    """The overlay over the tissue, and in white in the side panel if there is one."""
    rows, columns = box or bounding_box(canvas.tissue)
    alpha = _drawn(overlay, rows.stop - rows.start)
    x = columns.start + round(overlay.place[0] * (columns.stop - columns.start - alpha.shape[1]))
    y = rows.start + round(overlay.place[1] * (rows.stop - rows.start - len(alpha)))
    made = Canvas(canvas.rgb.copy(), canvas.tissue, canvas.glyphs.copy())
    if overlay.ink == "outlined":
        _write(made, cv2.dilate(alpha, np.ones((3, 3))), x, y, INKS["black"])
    _write(made, alpha, x, y, INKS[overlay.ink])
    if columns.start > 400:
        _write(made, alpha, 30, 120, INKS["white"])
    return made


def lone_frame(rgb, number, rng, fonts):
    """A frame whose writing shares nothing with any other's, and its overlay.

    Inks take turns, a fifth of the frames are in the Olympus layout, and a third are scattered.
    """
    canvas = in_olympus_layout(as_it_is(rgb)) if number % 5 == 0 else as_it_is(rgb)
    overlay = random_overlay(rng, fonts, list(INKS)[number % len(INKS)])
    first, *others = scattered(overlay, rng) if number % 3 == 0 else [overlay]
    for part in settled(first, canvas), *others:
        canvas = planted(canvas, part)
    return canvas, overlay


def small_print_frame(rgb, number, rng, fonts):
    """A lone frame in HD or 4K, with small writing."""
    ink, pixels, height = SMALL_PRINT[number % len(SMALL_PRINT)]
    overlay = replace(random_overlay(rng, fonts, ink), size=pixels / height)
    return planted(in_olympus_layout(as_it_is(rgb), height // 1080), overlay), overlay


def cjk_frame(rgb, number, rng, font):
    """A lone frame with a Chinese or Japanese name, and no digits beside it to give it away."""
    canvas = in_olympus_layout(as_it_is(rgb)) if number % 3 == 0 else as_it_is(rgb)
    overlay = random_overlay(rng, [font], list(INKS)[number % len(INKS)])
    overlay = settled(replace(overlay, lines=(str(rng.choice(_CJK_NAMES)),)), canvas)
    return planted(canvas, overlay), overlay


def exam_frames(pictures, number, rng, fonts):
    """Frames of one size that share one overlay, as a tower's do, each with that overlay."""
    canvases = [as_it_is(resize(rgb, *pictures[0].shape[1::-1])) for rgb in pictures]
    if number % 5 == 0:
        canvases = [in_olympus_layout(canvas) for canvas in canvases]
    overlay = settled(random_overlay(rng, fonts, list(INKS)[number % len(INKS)]), canvases[0])
    box = bounding_box(canvases[0].tissue)
    return [(planted(canvas, overlay, box), overlay) for canvas in canvases]


def report_page(lines):
    page = Image.new("RGB", (850, 1100), "white")
    font = ImageFont.truetype(_FONTS / "DejaVuSerif.ttf", 20)
    ImageDraw.Draw(page).multiline_text((80, 80), "\n".join(8 * lines), "black", font, spacing=18)
    return np.asarray(page)


def _drawn(overlay, field_height):
    size = max(9, round(overlay.size * field_height))
    path = (_FONTS / overlay.font).with_suffix(".ttf")
    font = ImageFont.truetype(path, size) if path.exists() else ImageFont.load_default(size)
    page = Image.new("L", (20 * size, 8 * size))
    for number, line in enumerate(overlay.lines):
        ImageDraw.Draw(page).text((size, size * (1 + number * overlay.pitch)), line, 255, font)
    alpha = np.asarray(page)
    return np.pad(alpha[bounding_box(alpha > 0)], 1) / np.float32(255)


def _write(canvas, alpha, x, y, ink):
    window = slice(y, y + len(alpha)), slice(x, x + alpha.shape[1])
    under = canvas.rgb[window]
    under[:] = np.rint(under + (np.array(ink[:3]) - under) * alpha[..., None] * ink[3])
    canvas.glyphs[window] |= alpha > 0

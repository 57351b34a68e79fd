"""Lines of made-up writing, in the many ways in which towers and recorders draw them."""

import math
import string
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from haustra.arrays import F32
from haustra.features.masks import bounding_box

_FOLDER = Path(matplotlib.get_data_path(), "fonts", "ttf")
_FONTS = (
    *("DejaVuSans", "DejaVuSansMono-Bold", "DejaVuSansMono-Oblique", "DejaVuSerif-Bold"),
    *("DejaVuSerif-Italic", "STIXGeneral", "STIXGeneralBolIta", "cmss10", "cmb10", "cmti10"),
)
"""The benchmark reports on none of these."""
_IDEOGRAPHS = [chr(code) for code in range(0x4E00, 0x9FA6)]
_KANA = [chr(code) for code in (*range(0x3042, 0x3094), *range(0x30A2, 0x30F4))]
_HANGUL = [chr(code) for code in range(0xAC00, 0xD7A4)]


def random_line(rng: Generator, size: int, cjk_font: Path) -> F32:
    """(H, W) opacities of one line, cropped to its ink. `size` is the font's, in pixels."""
    if rng.random() < 0.15:
        text, path = _cjk_words(rng), cjk_font
    elif rng.random() < 0.2:
        text, path = _latin_words(rng), cjk_font
    else:
        text, path = _latin_words(rng), _FOLDER / f"{rng.choice(_FONTS)}.ttf"
    page = Image.new("L", ((len(text) + 2) * size, 2 * size))
    pen = ImageDraw.Draw(page)
    if rng.random() < 0.15:
        pen.fontmode = "1"
    pen.text((size // 2, size // 4), text, 255, _font(path, size))
    ink = np.asarray(page)
    if rng.random() < 0.4:
        stretch = math.exp(rng.uniform(-0.4, 0.3))
        ink = cv2.resize(ink, None, fx=stretch, fy=1, interpolation=cv2.INTER_AREA)
    if size > 16 and rng.random() < 0.1:
        ink = cv2.erode(ink, np.ones((2, 2), np.uint8), dst=ink.copy()) | ink // 4
    return np.asarray(np.pad(ink[bounding_box(ink > 0)], 1) / np.float32(255), np.float32)


@cache
def _font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _latin_words(rng: Generator) -> str:
    words = []
    for _ in range(rng.integers(1, 4)):
        letters = _drawn_from(rng, string.ascii_lowercase + "aeiil", rng.integers(2, 8))
        digits = _drawn_from(rng, string.digits, rng.integers(2, 9))
        date = str(rng.choice(list("/.-:"))).join(_drawn_from(rng, string.digits, 2) for _ in "dmy")
        word = rng.choice([letters.title(), letters.upper(), digits, date])
        words.append(f"{word}{rng.choice([' ', ' ', ', ', ':'])}")
    return "".join(words).rstrip(" ,")


def _cjk_words(rng: Generator) -> str:
    script = (_IDEOGRAPHS, _IDEOGRAPHS, _KANA, _HANGUL)[rng.integers(4)]
    family, given = (_drawn_from(rng, script, rng.integers(1, 4)) for _ in range(2))
    return f"{family}{rng.choice(['', ' '])}{given}"


def _drawn_from(rng: Generator, characters: str | list[str], count: int | np.integer) -> str:
    return "".join(characters[index] for index in rng.integers(len(characters), size=count))

"""What an endoscopy tower puts around and over the picture."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import U8, Bools
from haustra.errors import InvalidInputError
from haustra.features.view import resize
from haustra.synthetic.noise import Stream, generator

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_INK = (235, 235, 235)


def tower_frame(
    rgb: U8, seed: int, text_lines: Sequence[str], width: int = 1280, height: int = 720
) -> tuple[U8, Bools]:
    """Lay a picture out as a tower does: its field on the right, text and any inset on the left.

    The seed picks the tower, so frames of one study should share it. Returns the (height, width, 3)
    RGB frame and a (height, width) mask that is True on tissue.
    """
    if min(width, height) < 64:
        raise InvalidInputError("A tower's frame is at least 64 pixels wide and high")
    rng = generator(Stream.TOWER, seed)
    margin = round(min(width, height) * rng.uniform(0.01, 0.04))
    across = min(round((height - 2 * margin) * rng.uniform(1.0, 1.16)), round(0.7 * width))
    down = min(height - 2 * margin, across)
    left, top = width - margin - across, (height - down) // 2
    window = slice(top, top + down), slice(left, left + across)

    tissue = np.zeros((height, width), np.bool_)
    tissue[window] = _aperture(rng, down, across)
    frame = np.zeros((height, width, 3), np.uint8)
    frame[window] = resize(rgb, across, down) * tissue[window][..., None]
    panel = frame[margin:-margin, margin : left - margin]
    panel[:] = _panel(rng, rgb, text_lines, *panel.shape[:2])
    return frame, tissue


def random_field(seed: int, size: int) -> Bools:
    """A (size, size) mask as real frames leave: an aperture, less any inset and lines of text."""
    rng = generator(Stream.FIELD, seed)
    mask = _aperture(rng, size, size)
    if rng.random() < 0.3:
        rows, columns = (size * rng.uniform(0.2, 0.38, 2)).astype(int)
        mask[-rows:, :columns] = False
    for _ in range(rng.integers(1, 6) if rng.random() < 0.3 else 0):
        row, length = int(size * rng.uniform(0.1, 0.7)), int(size * rng.uniform(0.08, 0.28))
        mask[row : row + size // 22, :length] = False
    return mask


def _aperture(rng: Generator, height: int, width: int) -> Bools:
    """An octagon, or a circle that the sensor's edges may cut."""
    y = np.abs(np.linspace(-1, 1, height))[:, None]
    x = np.abs(np.linspace(-1, 1, width))
    if rng.random() < 0.7:
        return np.asarray(x + y <= rng.uniform(1.45, 1.8))
    return np.asarray(np.hypot(x, y) <= rng.uniform(1.0, 1.25))


def _panel(rng: Generator, rgb: U8, lines: Sequence[str], height: int, width: int) -> U8:
    panel = np.zeros((height, width, 3), np.uint8)
    pitch = height * rng.uniform(0.045, 0.055)
    widest = max((cv2.getTextSize(line, _FONT, 1, 1)[0][0] for line in lines), default=0)
    scale = min(pitch / 48, width / (widest + 8))
    for number, line in enumerate(lines, start=1):
        cv2.putText(panel, line, (2, round(number * pitch)), _FONT, scale, _INK, 1, cv2.LINE_AA)
    side = round(min(0.7 * width, 0.3 * height))
    if rng.random() < 0.4 and (len(lines) + 1) * pitch < height - side:
        panel[-side:, :side] = resize(rgb, side, side)
    return panel

"""Drawn instruments, to lay over frames that otherwise have nothing in common."""

import cv2
import numpy as np

SIDE = 512
"""An instrument is drawn on a square that stands for the whole field of view."""


def instrument(seed):
    """(SIDE, SIDE, 4) RGBA: a striped or lettered sheath, which ends in a wire loop or in jaws."""
    rng = np.random.default_rng(seed)
    canvas = np.zeros((SIDE, SIDE, 4), np.uint8)
    middle, tip, half = SIDE // 2, int(rng.integers(200, 300)), int(rng.integers(10, 36))
    sheath = (*rng.integers(150, 256, 3).tolist(), 255)
    mark = (*rng.integers(0, 130, 3).tolist(), 255)
    cv2.rectangle(canvas, (middle - half, tip), (middle + half, SIDE), sheath, cv2.FILLED)

    slant, row = int(rng.integers(0, 14)), tip + 8
    while row < SIDE:
        if seed % 3 == 2:
            letters = "".join(rng.choice(list("ACEHKRSX2457"), 2))
            cv2.putText(canvas, letters, (middle - half, row + 16), 0, half / 24, mark, 2)
            row += 14
        else:
            ends = (middle - half, row), (middle + half, row + slant)
            cv2.line(canvas, *ends, mark, int(rng.integers(3, 11)))
        row += int(rng.integers(14, 30))

    steel = (*[int(rng.integers(170, 240))] * 3, 255)
    width, length = int(rng.integers(40, 100)), int(rng.integers(60, 100))
    if seed % 2:
        for side in (-1, 1):
            jaw = middle + side * width // 2, tip - length
            cv2.line(canvas, (middle, tip), jaw, steel, 12)
            cv2.circle(canvas, jaw, 16, steel, cv2.FILLED)
            cv2.circle(canvas, jaw, 7, mark, cv2.FILLED)
    else:
        cv2.ellipse(canvas, (middle, tip - length), (width, length), 0, 0, 360, steel, 4)
    return canvas


def with_instrument(rgb, drawn, rng, *, turned):
    """A copy of a frame with the instrument at a random place; `turned` also turns and scales."""
    height, width = rgb.shape[:2]
    angle, scale = (rng.uniform(-60, 60), rng.uniform(0.75, 1.3)) if turned else (20, 1)
    side = min(height, width)
    placement = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), angle, scale * side / SIDE)
    centre = np.array([width, height]) / 2 + rng.uniform(-0.15, 0.15, 2) * side
    placement[:, 2] += centre - SIDE / 2
    smooth = cv2.GaussianBlur(drawn, (0, 0), max(0.5 * SIDE / side, 0.8))
    laid = cv2.warpAffine(smooth, placement, (width, height)).astype(np.float32)
    return np.clip(rgb * (1 - laid[..., 3:] / 255) + laid[..., :3], 0, 255).astype(np.uint8)

"""Views that an endoscope might give outside the body, made from photographs of faces."""

import cv2
import numpy as np

from harness import planting
from haustra.features.masks import bounding_box
from haustra.features.view import resize


def close_face(face, canvas, rng):
    """The face fills the field of a frame, out of focus and under the endoscope's warm light."""
    box = bounding_box(canvas.tissue)
    height, width = canvas.tissue[box].shape
    view = cv2.GaussianBlur(resize(face, width, height), (0, 0), rng.uniform(0.004, 0.016) * height)
    return _in_field(_lit(view, rng), canvas)


def wristband(canvas, rng):
    """A band with a name and a barcode, around a forearm that fills the field."""
    skin = np.array([235, 180, 150]) * rng.uniform(0.55, 1.05) + rng.normal(0, 4, (512, 512, 1))
    view = np.clip(skin, 0, 255).astype(np.uint8)
    band = np.full((rng.integers(110, 190), 512, 3), rng.integers(215, 250), np.uint8)
    overlay = planting.random_overlay(rng, planting.TUNING_FONTS, "black")
    for row, line in enumerate(overlay.lines, 1):
        cv2.putText(band, line, (70, 30 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (25,) * 3, 2)
    band[15:95, 340:460][:, np.repeat(rng.random(40) < 0.5, 3)] = 25
    view[180 : 180 + len(band)] = band
    turn = cv2.getRotationMatrix2D((256, 256), rng.uniform(-40, 40), rng.uniform(0.9, 1.3))
    view = cv2.warpAffine(view, turn, (512, 512), borderMode=cv2.BORDER_REPLICATE)
    return _in_field(_lit(cv2.GaussianBlur(view, (0, 0), rng.uniform(0.6, 2)), rng), canvas)


def face_inset(face, canvas, rng):
    """A picture-in-picture of a face over real mucosa, away from the corners."""
    rows, columns = bounding_box(canvas.tissue)
    height, width = canvas.tissue[rows, columns].shape
    side = round(rng.uniform(0.16, 0.35) * height)
    y = rows.start + round(rng.uniform(0.2, 0.8) * (height - side))
    x = columns.start + round(rng.uniform(0.2, 0.8) * (width - side))
    rgb, inset = canvas.rgb.copy(), np.zeros_like(canvas.tissue)
    rgb[y : y + side, x : x + side] = resize(face, side, side)
    inset[y : y + side, x : x + side] = True
    return planting.Canvas(rgb, canvas.tissue, inset)


def _lit(view, rng):
    down, across = (np.linspace(-1, 1, length) for length in view.shape[:2])
    falloff = 1.15 - 0.3 * (down[:, None] ** 2 + across**2)
    warmth = np.array([rng.uniform(1.05, 1.25), rng.uniform(0.7, 0.95), rng.uniform(0.55, 0.85)])
    return np.clip(view * falloff[..., None] * warmth, 0, 255).astype(np.uint8)


def _in_field(view, canvas):
    """All of the field is what must not leave."""
    box, rgb = bounding_box(canvas.tissue), np.zeros_like(canvas.rgb)
    rgb[box] = resize(view, *canvas.tissue[box].shape[::-1]) * canvas.tissue[box][..., None]
    return planting.Canvas(rgb, canvas.tissue, canvas.tissue)

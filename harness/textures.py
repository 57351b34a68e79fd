"""Seeded pictures with the colour of mucosa and detail at every scale."""

import cv2
import numpy as np


def texture(seed, height=240, width=300):
    rng = np.random.default_rng(seed)
    layers = (rng.normal(size=(height // step, width // step)) for step in (4, 8, 16, 40))
    shade = sum(cv2.resize(x, (width, height), interpolation=cv2.INTER_CUBIC) for x in layers)
    base = rng.uniform((170, 85, 65), (190, 110, 85))
    return np.clip(base + shade[..., None] * (9, 10, 8), 0, 255).astype(np.uint8)

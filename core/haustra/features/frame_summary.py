"""A quick look at a frame of a clip: how sharp it is, and which view it shows."""

from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.features.field_of_view import find_field_of_view
from haustra.features.masks import erode
from haustra.features.quality import quality
from haustra.features.view import resize, square_view

HEIGHT = 180
"""Of the picture that `summarise` needs."""
_SIDE, _LAYOUT_SIDE = 128, 16
_ALIKE = 0.65
"""A shift of 2% of the field leaves a correlation near 0.9, and one of 5% near 0.5."""
_OTHER_LIGHT = 0.05
"""A change in a channel's share of the light, as when narrow-band light is switched on."""


@dataclass(frozen=True)
class FrameSummary:
    number: int
    quality: float
    merit: float
    """Ranks frames of one view. Unlike quality, it goes on rising with sharpness."""
    layout: str
    """The field of view as 16×16 RGB pixels, in hexadecimal."""

    def shows_the_same_as(self, other: "FrameSummary") -> bool:
        (pattern, light), (other_pattern, other_light) = self._parts(), other._parts()
        same_light = np.abs(light - other_light).max() < _OTHER_LIGHT
        alike = self.layout == other.layout or pattern @ other_pattern > _ALIKE
        return bool(same_light and alike)

    def _parts(self) -> tuple[F32, F32]:
        pixels = np.frombuffer(bytes.fromhex(self.layout), np.uint8)
        rgb = pixels.reshape(_LAYOUT_SIDE, _LAYOUT_SIDE, 3).astype(np.float32)
        # Every frame is bright in the middle, so shading is taken out.
        pattern = (rgb - cv2.GaussianBlur(rgb, (0, 0), 1.2)).ravel()
        # Nor may a few stark cells, such as a clock's or a highlight's, outweigh all the tissue.
        most = np.median(np.abs(pattern)) + 1
        pattern = pattern.clip(-most, most)
        return pattern / (np.linalg.norm(pattern) + 1), rgb.sum((0, 1)) / (rgb.sum() + 1)


def summarise(number: int, rgb: U8) -> FrameSummary:
    view = square_view(rgb, find_field_of_view(rgb), _SIDE)
    grey = cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY)
    inner = erode(view.mask, 5).view(np.uint8)
    detail = cv2.mean(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), inner)[0]
    grade = quality(view)
    layout = resize(view.rgb, _LAYOUT_SIDE, _LAYOUT_SIDE).tobytes().hex()
    return FrameSummary(number, grade, grade * detail / (cv2.mean(grey, inner)[0] + 1), layout)

"""A frame's field of view at the scale at which writing is sought, with faint strokes raised."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from haustra.arrays import F32, U8, Bools
from haustra.features.masks import resize_mask, without_holes
from haustra.features.view import FieldOfView, T, fill_from_nearest, resize
from haustra_workers.cleaning.detector import PAGE, STRIDE

_USUAL_SIDE = 510
"""A field of this mean side keeps its size. Others meet it halfway, because towers draw larger
letters in a larger frame, but not in proportion."""
_LONGEST_SIDE = 1280
_RIM = 12
"""The detector misses letters that touch its picture's edge."""
_NOISE = 8
"""Grey levels. Detail far below this is not raised to full contrast."""
_LUMA = np.array([[0.2, 0.6, 0.2]], np.float32)
_COARSE = 4


@dataclass(frozen=True, eq=False)
class Sample:
    """The field's box in a rim of the frame around it. Sides are multiples of `STRIDE`."""

    rgb: U8
    ground: U8
    """The tissue without thin strokes, which any writing stands on, carried on past its edge."""
    tissue: Bools
    detail: F32
    """(H, W, 3): what stands out from the ground. The field's edge, which would, does not."""

    @classmethod
    def of(cls, rgb: U8, tissue: Bools) -> "Sample":
        ground = _ground(rgb, tissue)
        return cls(rgb, ground, tissue, _detail(rgb, ground, tissue))

    def raised(self) -> U8:
        """The detail alone, at one contrast everywhere, with light ink as dark print on a page."""
        power = cv2.blur(cv2.transform(self.detail**2, np.full((1, 3), 1 / 3)), (21, 21))
        # White ink can lighten pale tissue only a little, so there a little counts for much.
        light = grey(self.ground).astype(np.float32)
        room = np.where(cv2.transform(self.detail, _LUMA) > 0, 272 - light, light + 60)
        gain = cv2.merge([45 / (np.sqrt(np.abs(power)) + _NOISE) + 150 / room] * 3)
        return np.asarray(np.clip(PAGE - gain * self.detail, 0, 255), np.uint8)

    def bare(self, written: Bools) -> U8:
        """The field's box, with the ground in the place of its border and of what is `written`.

        What the field encloses stays, because a face that is cut out of it may be so only in part.
        """
        bare = self.ground.copy()
        cv2.copyTo(self.rgb, (without_holes(self.tissue) & ~written).view(np.uint8), bare)
        return without_rim(bare)


def sample_of(rgb: U8, field: FieldOfView) -> Sample:
    scale = math.sqrt(_USUAL_SIDE / math.sqrt(field.mask.size))
    scale = min(scale, _LONGEST_SIDE / max(field.mask.shape))
    height, width = (
        max(2, round(length * scale / STRIDE)) * STRIDE - 2 * _RIM for length in field.mask.shape
    )
    rows, columns = field.mask.shape
    down, across = round(_RIM * rows / height), round(_RIM * columns / width)
    framed = cv2.copyMakeBorder(rgb, down, down, across, across, cv2.BORDER_CONSTANT)
    around = framed[field.y :, field.x :][: rows + 2 * down, : columns + 2 * across]
    picture = resize(np.asarray(around, np.uint8), width + 2 * _RIM, height + 2 * _RIM)
    tissue = np.pad(resize_mask(field.mask, height, width), _RIM)
    return Sample.of(picture, tissue)


def without_rim(image: NDArray[T]) -> NDArray[T]:
    """The part of a sample's picture or mask that lies over the field's box."""
    return np.ascontiguousarray(image[_RIM:-_RIM, _RIM:-_RIM])


def grey(rgb: U8) -> U8:
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)


def _ground(rgb: U8, tissue: Bools) -> U8:
    height, width = tissue.shape
    size = width // _COARSE, height // _COARSE
    coverage = resize(tissue.view(np.uint8) * np.uint8(255), *size)
    filled = fill_from_nearest(resize(rgb, *size), coverage == coverage.max())
    # A median keeps the edges of folds, so they are not taken for strokes.
    return resize(np.asarray(cv2.medianBlur(filled, 5), np.uint8), width, height)


def _detail(rgb: U8, ground: U8, tissue: Bools) -> F32:
    detail = np.asarray(cv2.subtract(rgb, ground, dtype=cv2.CV_32F), np.float32)
    marks = cv2.morphologyEx(rgb, cv2.MORPH_TOPHAT, np.ones((7, 7), np.uint8))
    cv2.copyTo(marks.astype(np.float32), (~tissue).view(np.uint8), detail)
    return detail

"""SIFT keypoints on a frame's tissue."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.features.view import FieldOfView, fill_from_nearest, resize

MOST = 400
SIDE = 320


@dataclass(frozen=True, eq=False)
class Keypoints:
    box: F32
    """(4,) the field of view's x, y, width and height in the frame's pixels."""
    frames: F32
    """(n, 4) x, y and diameter in the frame's pixels, and direction in radians."""
    descriptors: U8
    """(n, 128) SIFT descriptors."""

    def __len__(self) -> int:
        return len(self.frames)

    def to_bytes(self) -> bytes:
        return self.box.tobytes() + self.frames.tobytes() + self.descriptors.tobytes()

    @classmethod
    def from_bytes(cls, blob: bytes) -> "Keypoints":
        count = (len(blob) - 16) // 144
        floats = np.frombuffer(blob, np.float32, 4 + 4 * count).reshape(-1, 4)
        descriptors = np.frombuffer(blob, np.uint8, offset=floats.nbytes).reshape(count, 128)
        return cls(floats[0], floats[1:], descriptors)


def keypoints_of(rgb: U8, field: FieldOfView) -> Keypoints:
    """The keypoints of an (H, W, 3) RGB frame."""
    height, width = field.mask.shape
    scale = SIDE / math.sqrt(height * width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    coverage = resize(field.mask.view(np.uint8) * np.uint8(255), *size)
    tissue = coverage == coverage.max()
    small = fill_from_nearest(resize(rgb[field.window], *size), tissue)
    usable = cv2.erode((tissue & (small.min(axis=2) < 225)).view(np.uint8), np.ones((7, 7)))
    sift = cv2.SIFT.create(nfeatures=MOST, contrastThreshold=0.01, enable_precise_upscale=True)
    found, descriptors = sift.detectAndCompute(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), usable)
    frames = np.array([(*k.pt, k.size, math.radians(k.angle)) for k in found], np.float32)
    frames = frames.reshape(-1, 4)
    frames[:, :3] /= scale
    frames[:, :2] += (field.x, field.y)
    box = np.array([field.x, field.y, width, height], np.float32)
    return Keypoints(box, frames, np.array(descriptors if found else [], np.uint8).reshape(-1, 128))

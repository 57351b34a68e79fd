"""SIFT keypoints, spread over a frame's tissue."""

import math
import struct
from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import F32, I64, U8, Bools
from haustra.errors import InvalidInputError
from haustra.features.sift import LENGTH, ScaleSpace
from haustra.features.view import FieldOfView, fill_from_nearest, resize

MOST = 440
SIDE = 448
"""The field of view is resized to the area of a square with this side."""
X, Y, SIGMA, DIRECTION, CONTRAST = range(5)
"""The columns of `Keypoints.blobs`."""

_FAINTEST = 0.1
"""In grey levels. Lowe's threshold, about 3.4, leaves much of the mucosa without a keypoint."""
_CELLS = 10
_CLEARANCE = 2.0
"""The least distance to anything that is not tissue, in sigma."""
_GLARE = 225
"""A bright blob whose centre passes this in every channel is a highlight."""
_HEADER = struct.Struct("<4I")


@dataclass(frozen=True, eq=False)
class Keypoints:
    """What is stored of a frame's keypoints. Any first few are large, strong and evenly spread."""

    box: tuple[int, int, int, int]
    """The field of view's x, y, width and height in the frame's pixels."""
    blobs: F32
    """(n, 5) x, y and sigma in the frame's pixels, direction in radians, and contrast."""
    descriptors: U8
    """(n, 128)."""

    def __len__(self) -> int:
        return len(self.blobs)

    @property
    def side(self) -> float:
        """The side of a square as large as the field of view's box, in the frame's pixels."""
        return math.sqrt(self.box[2] * self.box[3])

    def to_bytes(self) -> bytes:
        """`box` as four uint32, `blobs` as float32, then `descriptors`; all little-endian."""
        blobs = self.blobs.astype("<f4").tobytes()
        return _HEADER.pack(*self.box) + blobs + self.descriptors.tobytes()

    @classmethod
    def from_bytes(cls, blob: bytes) -> "Keypoints":
        count, rest = divmod(len(blob) - _HEADER.size, 5 * 4 + LENGTH)
        if rest or count < 0:
            raise InvalidInputError("The stored keypoints are damaged")
        blobs = np.frombuffer(blob, "<f4", 5 * count, _HEADER.size)
        descriptors = np.frombuffer(blob, np.uint8, offset=_HEADER.size + blobs.nbytes)
        return cls(_HEADER.unpack_from(blob), blobs.reshape(-1, 5), descriptors.reshape(-1, LENGTH))


def keypoints_of(rgb: U8, field: FieldOfView) -> Keypoints:
    """The keypoints of an (H, W, 3) RGB frame: none on borders, text or highlights."""
    height, width = field.mask.shape
    scale = SIDE / math.sqrt(height * width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    coverage = resize(field.mask.view(np.uint8) * np.uint8(255), *size)
    tissue = coverage == coverage.max()
    small = resize(rgb[field.window], *size)
    grey = fill_from_nearest(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), tissue).astype(np.float32)
    space = ScaleSpace(grey)
    found = space.extrema(_FAINTEST)
    found = found[_on_tissue(found, small, tissue)]
    # Large blobs come first, because they survive blur and enlarging.
    merit = np.abs(found[:, 3]) * found[:, 2] ** 1.5
    found = found[spread((found[:, :2] / size).astype(np.float32), merit)[:MOST]]
    directions, descriptors = space.describe(found)
    points = (found[:, :2] + 0.5) * (width, height) / size - 0.5 + (field.x, field.y)
    blobs = np.column_stack([points, found[:, 2] / scale, directions, found[:, 3]])
    box = field.x, field.y, width, height
    # Passing through bytes gives fresh and stored keypoints one array type, to compile kernels for.
    return Keypoints.from_bytes(Keypoints(box, blobs, descriptors).to_bytes())


def _on_tissue(found: F32, rgb: U8, tissue: Bools) -> Bools:
    x, y = np.rint(found[:, :2]).astype(np.intp).T
    clearance = cv2.distanceTransform(tissue.view(np.uint8), cv2.DIST_L2, 3)[y, x]
    glare = (rgb[y, x].min(axis=1) > _GLARE) & (found[:, 3] < 0)
    return np.asarray((clearance > _CLEARANCE * found[:, 2]) & ~glare)


def spread(places: F32, merit: F32) -> I64:
    """An order that takes the best point of every cell of a grid before any second one.

    `places` is (n, 2), from 0 to 1 across the field of view.
    """
    ranked = np.argsort(-merit, kind="stable")
    cells = np.floor(places[ranked] * _CELLS) @ (1, _CELLS)
    order = np.argsort(cells, kind="stable")
    turns = np.empty(len(ranked), np.intp)
    turns[order] = np.arange(len(ranked)) - np.searchsorted(cells[order], cells[order])
    return ranked[np.argsort(turns, kind="stable")]

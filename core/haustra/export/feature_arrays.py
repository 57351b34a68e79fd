"""A data set's features, as NumPy arrays whose rows follow the manifest's."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haustra.export.tables import Array
from haustra.features.colour import BINS, PARTS
from haustra.features.depth_lines import LINES
from haustra.features.disc import RINGS, SECTORS
from haustra.features.record import EMBEDDING_LENGTH, Features
from haustra.features.sift import LENGTH
from haustra.features.view import SIZE


@dataclass(frozen=True)
class ArraySpec:
    dtype: str
    shape: tuple[int, ...]
    of: Callable[[Features], NDArray[Any]]
    meaning: str
    rows: str = "frames"


KINDS = {
    "embedding": ArraySpec(
        "float32",
        (EMBEDDING_LENGTH,),
        lambda frame: frame.embedding,
        "Appearance, of unit length; zero if the depth model gives none",
    ),
    "colour": ArraySpec(
        "float32",
        (PARTS + 1, BINS),
        lambda frame: frame.colour.histograms,
        "Fuzzy histograms of 30 hues by 32 saturations: the whole, then 3×3 parts by rows",
    ),
    "depth_map": ArraySpec(
        "uint8",
        (SIZE, SIZE),
        lambda frame: frame.depth_map,
        "The picture's depth as a square, filled from the nearest tissue where it is masked",
    ),
    "depth_lines": ArraySpec(
        "uint8",
        (LINES, SIZE),
        lambda frame: frame.shape.lines,
        "That map's horizontal, vertical, primary diagonal and secondary diagonal lines",
    ),
    "depth_disc": ArraySpec(
        "uint8",
        (RINGS, SECTORS),
        lambda frame: frame.shape.disc,
        "That map in rings and sectors around its centre",
    ),
    "keypoints": ArraySpec(
        "float32",
        (5,),
        lambda frame: frame.keypoints.blobs,
        "x, y and sigma in the picture's pixels, direction in radians, and contrast",
        "keypoints",
    ),
    "descriptors": ArraySpec(
        "uint8",
        (LENGTH,),
        lambda frame: frame.keypoints.descriptors,
        "Their SIFT descriptors",
        "keypoints",
    ),
}


class FeatureArrays:
    def __init__(self, folder: Path) -> None:
        self._arrays = {n: Array(folder / f"{n}.npy", k.dtype, k.shape) for n, k in KINDS.items()}
        self._offsets = Array(folder / "keypoint_offsets.npy", np.int64, ())
        self._offsets.add(np.array(0))
        self.paths = [array.paths[0] for array in (*self._arrays.values(), self._offsets)]

    def add(self, frame: Features) -> None:
        for name, kind in KINDS.items():
            self._arrays[name].add(kind.of(frame))
        self._offsets.add(np.array(self._arrays["keypoints"].rows))

    def close(self) -> None:
        for array in *self._arrays.values(), self._offsets:
            array.close()

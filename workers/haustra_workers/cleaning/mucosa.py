"""Tell mucosa from a face or a room, by how strange DINOv2 finds each part of a view.

A part's strangeness is the Mahalanobis distance of its mean token from the tokens of mucosa.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import load_file

from haustra.arrays import F32, U8
from haustra.errors import ModelError
from haustra.features.masks import without_holes
from haustra.features.view import FieldOfView, resize, square_view
from haustra.onnx_sessions import open_session
from haustra_workers.depth.graph_cache import kept_graph
from haustra_workers.depth.hub import DINOV2, fingerprint_of, model_folder

_SIZE, _PATCHES = 140, 10
"""The side of the network's picture, in pixels and in patches."""
STATISTICS = Path(__file__).with_name("mucosa.safetensors")
_LAST_BLOCK = 12
_PART, _SPOT = 3, 2
"""Sides, in patches, of the parts that are judged and of the spots that are looked at closer."""
_CLOSE_LOOKS = 2
_CLOSE_SIDE = 0.3
"""Of the view's side."""
_STRANGEST_AT_A_GLANCE, _STRANGEST_CLOSE_UP = 26.0, 33.0
"""Between the strangest real mucosa and the least strange face of the tuning pictures."""


class Tokeniser:
    def __init__(self, models_dir: Path | None) -> None:
        folder = model_folder(DINOV2, models_dir)
        self.fingerprint = fingerprint_of([folder / "model.safetensors"])
        graph = kept_graph(f"{self.fingerprint}-{_SIZE}-{_LAST_BLOCK}", lambda: _compile(folder))
        try:
            self._session = open_session(graph, threads=1)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ModelError(f"The check for mucosa cannot be loaded ({error}).") from error

    def __call__(self, view: U8) -> F32:
        """(patches, 384) tokens of an (H, W, 3) view, row by row."""
        colour = resize(view, _SIZE, _SIZE).transpose(2, 0, 1)[None]
        inputs = {"colour": np.ascontiguousarray(colour, np.float32) / 255}
        return np.asarray(self._session.run(None, inputs)[0][0], np.float32)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of the tokens of mucosa."""

    mean: F32
    whitening: F32

    def distances(self, tokens: F32, side: int) -> F32:
        """Of the mean token of each square of `side` patches, by the square's top left."""
        offsets = ((tokens - self.mean) @ self.whitening).reshape(_PATCHES, _PATCHES, -1)
        squares = np.lib.stride_tricks.sliding_window_view(offsets, (side, side), axis=(0, 1))
        return np.asarray(np.linalg.norm(squares.mean(axis=(3, 4)), axis=2), np.float32)


class MucosaCheck:
    def __init__(self, models_dir: Path | None) -> None:
        self._tokeniser = Tokeniser(models_dir)
        self.fingerprint = fingerprint_of([STATISTICS])[:6] + self._tokeniser.fingerprint
        kept = load_file(STATISTICS)
        self._statistics = Statistics(kept["mean"], kept["whitening"].astype(np.float32))

    def is_outside_body(self, rgb: U8, field: FieldOfView) -> bool:
        """Of a whole (H, W, 3) frame, at a glance, in which a small inset may go unseen."""
        enclosed = FieldOfView(field.x, field.y, without_holes(field.mask))
        tokens = self._tokeniser(square_view(rgb, enclosed, _SIZE).rgb)
        return self._strangest_part(tokens) > _STRANGEST_AT_A_GLANCE

    def strangeness(self, view: U8) -> float:
        """Over 1 if any part of an (H, W, 3) view with no border is not of mucosa."""
        tokens = self._tokeniser(view)
        spots = odd_spots(view, tokens, self._statistics)
        close_up = max(self._strangest_part(self._tokeniser(spot)) for spot in spots)
        at_a_glance = self._strangest_part(tokens)
        return max(at_a_glance / _STRANGEST_AT_A_GLANCE, close_up / _STRANGEST_CLOSE_UP)

    def _strangest_part(self, tokens: F32) -> float:
        return float(self._statistics.distances(tokens, _PART).max())


def odd_spots(view: U8, tokens: F32, statistics: Statistics) -> list[U8]:
    """The strangest pieces of a view. At a glance, a small face is no stranger than a snare."""
    distances = statistics.distances(tokens, _SPOT)
    shape = np.array(view.shape[:2])
    sides = np.ceil(_CLOSE_SIDE * shape).astype(int)
    spots = []
    for _ in range(_CLOSE_LOOKS):
        column, row = cv2.minMaxLoc(distances)[3]
        centre = (np.array([row, column]) + _SPOT / 2) / _PATCHES * shape
        top, left = np.clip(centre - sides / 2, 0, shape - sides).astype(int)
        spots.append(view[top : top + sides[0], left : left + sides[1]])
        distances[max(0, row - 1) : row + _SPOT, max(0, column - 1) : column + _SPOT] = 0
    return spots


def _compile(folder: Path) -> bytes:
    from haustra_workers.depth.dinov2_backbone import load_backbone
    from haustra_workers.depth.dinov2_runtime import int8_graph

    return int8_graph(load_backbone(folder, _SIZE, taps=(_LAST_BLOCK,)), _SIZE)

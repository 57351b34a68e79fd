"""Haustra's own network for writing on mucosa, which sees what is too faint for the detector."""

import hashlib
from pathlib import Path

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.onnx_sessions import open_session

WEIGHTS = Path(__file__).with_name("strokes.onnx")
CELL = 4
"""The network gives one answer for each square of this many pixels."""


class StrokeFinder:
    def __init__(self) -> None:
        weights = WEIGHTS.read_bytes()
        self.fingerprint = hashlib.sha256(weights).hexdigest()
        self._session = open_session(weights, threads=1)

    def __call__(self, page: U8, rgb: U8) -> F32:
        """(H, W) chances of lying in a line's box, from a sample's raised page and its picture."""
        layers = np.ascontiguousarray(np.dstack([page, rgb]).transpose(2, 0, 1)[None], np.float32)
        chances = self._session.run(None, {"layers": layers})[0][0, 0]
        return np.asarray(cv2.resize(chances, None, fx=CELL, fy=CELL), np.float32)

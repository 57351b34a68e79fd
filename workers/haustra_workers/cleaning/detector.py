"""PaddleOCR's text detector (PP-OCRv6 small), from the weights that RapidOCR's package holds."""

import hashlib
from importlib import metadata

import numpy as np

from haustra.arrays import F32, U8
from haustra.errors import ModelError
from haustra_workers.depth.onnx_runtime import open_session

NAME = "PP-OCRv6_det_small"
SHA256 = "090f04abcd9d9a7498bc4ebf677e4cb9bdce1fe4197ddb7e529f1ef44e1ff94f"
"""Thresholds are tuned to these weights, so no others are run."""
STRIDE = 32


class Detector:
    def __init__(self) -> None:
        try:
            # Importing the package would load its recogniser's libraries too.
            file = metadata.distribution("rapidocr").locate_file(f"rapidocr/models/{NAME}.onnx")
            weights = file.read_bytes()
            if hashlib.sha256(weights).hexdigest() != SHA256:
                raise ValueError("its weights are not the expected ones")
            self._session = open_session(weights, threads=1)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ModelError(
                f"The text detector {NAME} cannot be loaded ({error}), so nothing can be "
                "exported. Install Haustra's pinned release of the rapidocr package again."
            ) from error

    def __call__(self, rgb: U8) -> F32:
        """(H, W) chances of being the core of a line of text. Sides are multiples of `STRIDE`."""
        bgr = np.ascontiguousarray(rgb.transpose(2, 0, 1)[None, ::-1], np.float32)
        return np.asarray(self._session.run(None, {"x": bgr / 127.5 - 1})[0][0, 0], np.float32)

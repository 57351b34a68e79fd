"""PaddleOCR's text detector (PP-OCRv6 small), from the weights that RapidOCR's package holds."""

import hashlib
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.errors import ModelError
from haustra.onnx_sessions import open_session

NAME = "PP-OCRv6_det_small"
SHA256 = "090f04abcd9d9a7498bc4ebf677e4cb9bdce1fe4197ddb7e529f1ef44e1ff94f"
"""Thresholds are tuned to these weights, so no others are run."""
STRIDE = 32
PAGE = 195
"""The grey level of the page on which the detector is shown its print."""
_CAPTION = "Reference line 0123456789 of known print   " * 6


class Detector:
    def __init__(self) -> None:
        try:
            # Importing the package would load its recogniser's libraries too.
            file = metadata.distribution("rapidocr").locate_file(f"rapidocr/models/{NAME}.onnx")
            weights = Path(str(file)).read_bytes()
            if hashlib.sha256(weights).hexdigest() != SHA256:
                raise ValueError("its weights are not the expected ones")
            self._session = open_session(weights, threads=1)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ModelError(
                f"The text detector {NAME} cannot be loaded ({error}), so nothing can be "
                "exported. Install Haustra's pinned release of the rapidocr package again."
            ) from error

    def __call__(self, rgb: U8) -> F32:
        """(H, W) chances of being the core of a line. Sides are multiples of `STRIDE`."""
        page = np.vstack([rgb, _caption(rgb.shape[1])])
        bgr = np.ascontiguousarray(page.transpose(2, 0, 1)[None, ::-1], np.float32)
        chances = self._session.run(None, {"x": bgr / 127.5 - 1})[0]
        return np.asarray(chances[0, 0, :-STRIDE], np.float32)


def _caption(width: int) -> U8:
    """Two lines of small print. Shown none, the detector takes a whole view for one large sign."""
    band = np.full((STRIDE, width, 3), PAGE, np.uint8)
    for foot, text in (13, _CAPTION), (28, _CAPTION[7:]):
        cv2.putText(band, text, (8, foot), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (20,) * 3, 1, cv2.LINE_AA)
    return band

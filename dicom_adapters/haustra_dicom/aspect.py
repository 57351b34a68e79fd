"""The shape of an image's pixels. Those of standard-definition video are not square."""

from contextlib import suppress
from pathlib import Path

from haustra.errors import HaustraError
from haustra_dicom.pixel_data import open_pixel_data

_MOST = 4


def pixel_aspect(path: Path) -> float:
    """A pixel's width over its height, or 1 if the header gives nothing credible."""
    with (
        suppress(HaustraError, ArithmeticError, TypeError, ValueError),
        open_pixel_data(path) as pixels,
    ):
        # PS3.3 C.7.6.3.1.7: both give the vertical size first.
        height, width = pixels.header.get("PixelAspectRatio") or pixels.header.get("PixelSpacing")
        if 1 / _MOST <= (aspect := float(width) / float(height)) <= _MOST:
            return aspect
    return 1.0

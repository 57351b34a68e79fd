"""The shape of an image's pixels. Those of standard-definition video are not square."""

from contextlib import suppress
from pathlib import Path

from pydicom import uid

from haustra.errors import HaustraError
from haustra_dicom.encoding.pixel_data import PixelData, open_pixel_data
from haustra_dicom.pixels.frames import open_video

_MOST = 4


def pixel_aspect(path: Path) -> float:
    """A pixel's width over its height, or 1 if the object gives nothing credible."""
    with (
        suppress(HaustraError, ArithmeticError, TypeError, ValueError),
        open_pixel_data(path) as pixels,
    ):
        if 1 / _MOST <= (aspect := _of_stream(pixels, path) or _of_header(pixels)) <= _MOST:
            return aspect
    return 1.0


def _of_stream(pixels: PixelData, path: Path) -> float:
    """What a video says of itself wins over the header (PS3.5 8.2.5)."""
    if pixels.syntax not in uid.MPEGTransferSyntaxes:
        return 0
    with open_video(path) as video:
        return video.aspect


def _of_header(pixels: PixelData) -> float:
    # PS3.3 C.7.6.3.1.7: both give the vertical size first.
    height, width = pixels.header.get("PixelAspectRatio") or pixels.header.get("PixelSpacing")
    return float(width) / float(height)

"""Find a Part 10 file's pixel data without reading it."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.tag import BaseTag

from haustra.errors import UndecodableError
from haustra_dicom.encoding import values
from haustra_dicom.encoding.inflating import check_inflated
from haustra_dicom.encoding.part10 import MAX_INFLATED, Opened, open_header

_PIXEL_DATA = 0x7FE00010
_FLOAT_PIXEL_DATA = 0x7FE00008
_IMAGE_TAGS = [BaseTag(tag) for tag in keyword_dict.values() if tag >> 16 in (0x0028, 0x7FE0)]
_IMAGE_TAGS += [BaseTag(keyword_dict[keyword]) for keyword in ("FrameTime", "CineRate")]
_RATES = 0.1, 1000


@dataclass(frozen=True)
class PixelData:
    """The Pixel Data element of an open file."""

    syntax: uid.UID
    header: Dataset
    """Only the attributes that describe pixels."""
    file: BinaryIO
    vr: str
    start: int
    length: int

    @property
    def claimed_frames(self) -> int:
        return max(values.integer(self.header, "NumberOfFrames") or 1, 1)

    @property
    def frame_rate(self) -> float | None:
        """Frames a second, if the header gives a credible number."""
        with suppress(ArithmeticError, ValueError):
            period = values.text(self.header, "FrameTime")
            rate = 1000 / float(period) if period else values.integer(self.header, "CineRate")
            return credible_rate(rate)
        return None


def credible_rate(rate: float | None) -> float | None:
    return rate if rate and _RATES[0] <= rate <= _RATES[1] else None


def check_number(number: int, count: int) -> None:
    if not 1 <= number <= count:
        raise UndecodableError(f"There is no frame {number}: the object has {count}.")


@contextmanager
def open_pixel_data(path: Path) -> Iterator[PixelData]:
    with open_header(path, _IMAGE_TAGS, before=_FLOAT_PIXEL_DATA) as opened:
        pixels = _find_pixel_data(opened)
        if opened.syntax == uid.DeflatedExplicitVRLittleEndian:
            check_inflated(pixels.start + pixels.length, MAX_INFLATED)
        yield pixels


def _find_pixel_data(opened: Opened) -> PixelData:
    syntax, header, file = opened.syntax, opened.header, opened.file
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    implicit, _ = header.original_encoding
    layout = struct.Struct(order + ("HH0sI" if implicit else "HH2s2xI"))
    element = file.read(layout.size).ljust(layout.size, b"\xff")
    group, number, vr, length = layout.unpack(element)
    if _FLOAT_PIXEL_DATA <= group << 16 | number < _PIXEL_DATA:
        raise UndecodableError("Floating-point pixels are not decoded.")
    if group << 16 | number != _PIXEL_DATA:
        raise UndecodableError("The object has no pixel data, or is cut short before it.")
    return PixelData(syntax, header, file, vr.decode() or "OW", file.tell(), length)

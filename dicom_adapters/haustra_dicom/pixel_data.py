"""Find a Part 10 file's pixel data without reading it."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag

from haustra.errors import TooLargeError, UndecodableError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_INFLATED_HEADER = 16 << 20
MAX_INFLATED = 1 << 30
"""Bytes that a deflated object may inflate to, before its pixel data and in all."""

_PIXEL_DATA = 0x7FE00010
_FLOAT_PIXEL_DATA = 0x7FE00008
_IMAGE_TAGS = [BaseTag(tag) for tag in keyword_dict.values() if tag >> 16 in (0x0028, 0x7FE0)]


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


@contextmanager
def open_pixel_data(path: Path) -> Iterator[PixelData]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UndecodableError(f"The file cannot be read: {error.strerror}.") from None
    with file:
        syntax = _read_syntax(file)
        if syntax != uid.DeflatedExplicitVRLittleEndian:
            yield _find_pixel_data(file, syntax)
            return
        inflater = _Inflater(file, MAX_INFLATED_HEADER)
        pixels = _find_pixel_data(io.BufferedReader(inflater), syntax)
        inflater.limit = MAX_INFLATED
        inflater.check(pixels.start + pixels.length)
        yield pixels


def _read_syntax(file: BinaryIO) -> uid.UID:
    try:
        read_preamble(file, force=False)
    except InvalidDicomError:
        raise UndecodableError("The file is not a DICOM Part 10 file.") from None
    meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    if not meta.get("TransferSyntaxUID"):
        raise UndecodableError("The file names no transfer syntax.")
    return uid.UID(meta.TransferSyntaxUID)


def _find_pixel_data(file: BinaryIO, syntax: uid.UID) -> PixelData:
    little_endian = syntax != uid.ExplicitVRBigEndian
    header = read_dataset(
        file,
        syntax == uid.ImplicitVRLittleEndian,
        little_endian,
        stop_when=lambda tag, vr, length: tag >= _FLOAT_PIXEL_DATA,
        specific_tags=[*_IMAGE_TAGS],
    )
    order = "<" if little_endian else ">"
    implicit, _ = header.original_encoding
    layout = struct.Struct(order + ("HH0sI" if implicit else "HH2s2xI"))
    element = file.read(layout.size).ljust(layout.size, b"\xff")
    group, number, vr, length = layout.unpack(element)
    if _FLOAT_PIXEL_DATA <= group << 16 | number < _PIXEL_DATA:
        raise UndecodableError("Floating-point pixels are not decoded.")
    if group << 16 | number != _PIXEL_DATA:
        raise UndecodableError("The object has no pixel data, or is cut short before it.")
    return PixelData(syntax, header, file, vr.decode() or "OW", file.tell(), length)


class _Inflater(io.RawIOBase):
    """The rest of a deflated file, inflated as it is read. Seeking back starts again."""

    def __init__(self, source: BinaryIO, limit: int) -> None:
        self.limit = limit
        self._source = source
        self._origin = source.tell()
        self._restart()

    def _restart(self) -> None:
        self._source.seek(self._origin)
        self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
        self._position = 0

    def check(self, position: int) -> None:
        if position > self.limit:
            raise TooLargeError(f"The deflated data passes the limit of {self.limit >> 20} MiB.")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._inflate(min(len(view), 1 << 20))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = {io.SEEK_SET: offset, io.SEEK_CUR: self._position + offset}[whence]
        self.check(target)
        if target < self._position:
            self._restart()
        while self._position < target and self._inflate(min(target - self._position, 1 << 20)):
            pass
        return self._position

    def _inflate(self, most: int) -> bytes:
        while not self._stream.eof:
            deflated = self._stream.unconsumed_tail or self._source.read(1 << 16)
            data = self._stream.decompress(deflated, most)
            if data or not deflated:
                self._position += len(data)
                self.check(self._position)
                return data
        return b""

"""What a JPEG, JPEG-LS or JPEG 2000 frame says of itself, and the decoding of 8-bit JPEG."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import U8

BASELINE = 0xC0
_LOSSLESS = 0xC3, 0xF7
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
START_OF_SCAN = 0xDA
_JFIF, _ADOBE = 0xE0, 0xEE
_CODING_STYLE, _START_OF_TILE = 0x52, 0x90


@dataclass(frozen=True)
class Codestream:
    rows: int
    columns: int
    components: int
    precision: int
    """Bits in a sample."""
    colour: str | None
    """The photometric interpretation of the decoded samples, where the stream shows it."""
    process: int | None = None
    """JPEG's start-of-frame marker."""
    subsampled: bool = False

    @property
    def lossy(self) -> bool:
        """Whether this is JPEG with a cosine transform."""
        return self.process is not None and self.process not in _LOSSLESS


def parse_jpeg(data: bytes) -> Codestream:
    """Read the header of JPEG or JPEG-LS (ITU-T T.81 B.2, T.87 C.2). ValueError if it has none."""
    found = [(marker, data[start + 4 : end]) for marker, start, end in segments(data, 2)]
    ((process, frame),) = (segment for segment in found if segment[0] in _START_OF_FRAME)
    precision, rows, columns, components = struct.unpack_from(">BHHB", frame)
    if not rows or not columns:
        raise ValueError("The frame header gives no size.")
    colour = _jpeg_colour(found, frame, process not in _LOSSLESS) if components == 3 else None
    # Only chroma is ever subsampled.
    subsampled = len(set(frame[7::3])) > 1
    colour = "YBR_FULL" if subsampled else colour
    return Codestream(rows, columns, components, precision, colour, process, subsampled)


def _jpeg_colour(found: list[tuple[int, bytes]], frame: bytes, lossy: bool) -> str | None:
    """The encoder's own marks are right more often than the DICOM header written around them."""
    if frame[6::3].upper() == b"RGB":
        return "RGB"
    # Lossless encoders write these marks whatever they were given.
    if not lossy:
        return None
    for marker, body in found:
        if marker == _ADOBE and body.startswith(b"Adobe"):
            return "YBR_FULL" if body[11] else "RGB"
    jfif = any(marker == _JFIF and body.startswith(b"JFIF") for marker, body in found)
    chroma_has_own_table = len(set(frame[8::3])) > 1
    return "YBR_FULL" if jfif or chroma_has_own_table else None


def decode_jpeg(data: bytes, stream: Codestream, colour: str) -> tuple[U8, str]:
    """Decode 8-bit JPEG whose samples are `colour`: (H, W) or (H, W, 3), and what they now are."""
    flags = cv2.IMREAD_GRAYSCALE
    if stream.components == 3:
        # libjpeg guesses the colour space from the markers, so it is given one that settles it.
        convert = stream.lossy and colour.startswith("YBR")
        adobe = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([convert])
        data = data[:2] + adobe + _without_segments(data, {_JFIF, _ADOBE})[2:]
        flags, colour = cv2.IMREAD_COLOR_RGB, "RGB" if convert else colour
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if samples is None:
        raise ValueError("libjpeg cannot decode the frame.")
    return np.asarray(samples, np.uint8), colour


def _without_segments(data: bytes, markers: set[int]) -> bytes:
    kept, position = [], 0
    for marker, start, end in segments(data, 2):
        if marker in markers:
            kept.append(data[position:start])
            position = end
    return b"".join([*kept, data[position:]])


def parse_jpeg_2000(data: bytes) -> Codestream:
    """Read the main header (ITU-T T.800 A.5.1, A.6.1), inside a JP2 file's boxes if need be."""
    start = data.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top, components, depth = struct.unpack_from(">4I16xHB", data, start + 8)
    transformed = any(
        marker == _CODING_STYLE and data[at + 8] for marker, at, _ in segments(data, start + 2)
    )
    # The decoder undoes the component transform, whatever the DICOM header calls it.
    colour = "RGB" if transformed and components == 3 else None
    return Codestream(bottom - top, right - left, components, (depth & 0x7F) + 1, colour)


def segments(data: bytes, position: int) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment before the coded samples."""
    while True:
        # Like libjpeg, pass over fill bytes and whatever else lies between segments.
        position = data.index(b"\xff", position)
        marker, length = struct.unpack_from(">xBH", data, position)
        if marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD9:
            position += 1
        else:
            yield marker, position, position + 2 + length
            if marker in (START_OF_SCAN, _START_OF_TILE):
                return
            position += 2 + length

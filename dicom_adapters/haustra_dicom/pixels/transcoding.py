"""A stored object in a native little endian syntax, for receivers that take nothing else.

Values keep their bytes, apart from their order. Only one frame is in memory at a time.
"""

import struct
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import cast

from pydicom import DataElement, Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag

from haustra.errors import TooLargeError, UndecodableError
from haustra_dicom.encoding.bulk import PIXEL_DATA, Stored, open_stored, reversed_words, word_bytes
from haustra_dicom.pixels.frames import Pictures
from haustra_dicom.pixels.true_colour import Samples

LONGEST_VALUE = 0xFFFF_FFFE
LOSSLESS = {
    *uid.UncompressedTransferSyntaxes,
    *(uid.RLELossless, uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless),
    *(uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
}

_ONLY_IF_COMPRESSED = (
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "EncapsulatedPixelDataValueTotalLength",
)
_ALWAYS_LOSSY = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit
# What decoded samples are, where their label tells of a step that is now undone.
DECODED_COLOUR = {"YBR_FULL_422": "YBR_FULL", "YBR_ICT": "RGB", "YBR_RCT": "RGB"}


def uncompressed(path: Path, *, implicit: bool = False) -> Iterator[bytes]:
    """The data set of a Part 10 file, in pieces."""
    with open_stored(path) as stored:
        large = {
            tag: (bulk.vr, bulk.length, stored.value(tag)) for tag, bulk in stored.bulk.items()
        }
        if PIXEL_DATA in stored.bulk and stored.bulk[PIXEL_DATA].encapsulated:
            large[PIXEL_DATA] = _decompressed(stored)
            for keyword in _ONLY_IF_COMPRESSED:
                stored.header.pop(keyword, None)
                large.pop(Tag(keyword), None)
        small = _elements(stored.header, implicit, stored.big_endian)
        waiting = []
        for tag in sorted({*small, *large}):
            if tag in small:
                waiting.append(small[tag])
                continue
            vr, length, pieces = large[tag]
            head = b"" if implicit else vr.encode() + b"\0\0"
            waiting.append(struct.pack("<HH", *divmod(tag, 1 << 16)) + head)
            yield b"".join(waiting) + struct.pack("<I", length + length % 2)
            yield from pieces
            waiting = [bytes(length % 2)]
        yield b"".join(waiting)


def sample_bytes(samples: Samples, header: Dataset) -> bytes:
    if header.BitsAllocated == 1:
        raise UndecodableError("Pixels of 1 bit are not decompressed.")
    return samples.astype(f"<u{header.BitsAllocated // 8}", copy=False).tobytes()


def _decompressed(stored: Stored) -> tuple[str, int, Iterator[bytes]]:
    """The VR, length and pieces of the pixel data. The header is changed to describe them."""
    header, pictures = stored.header, Pictures(stored.pixels)
    first = pictures.decoded(1)
    start = sample_bytes(first.samples, header)
    if (length := len(start) * pictures.claimed) > LONGEST_VALUE:
        raise TooLargeError("Uncompressed, the pixel data would pass DICOM's limit of 4 GiB.")

    def later(number: int) -> bytes:
        frame = pictures.decoded(number)
        if (frame.samples.shape, frame.colour) != (first.samples.shape, first.colour):
            raise UndecodableError(
                f"Frame {number} differs from the first in size or colour space."
            )
        return sample_bytes(frame.samples, header)

    header.PhotometricInterpretation = DECODED_COLOUR.get(first.colour, first.colour)
    header.Rows, header.Columns = first.samples.shape[:2]
    if first.samples.ndim == 3:
        header.PlanarConfiguration = 0
    if stored.syntax in _ALWAYS_LOSSY:
        header.LossyImageCompression = "01"
    pieces = chain([start], map(later, range(2, pictures.claimed + 1)))
    return "OB" if header.BitsAllocated == 8 else "OW", length, pieces


def _elements(dataset: Dataset, implicit: bool, big_endian: bool) -> dict[int, bytes]:
    """By tag, and without group lengths, which would no longer be right."""
    encoded = {}
    for element in [*dataset.values()]:
        if not element.tag.element:
            continue
        vr = _vr(dataset, element)
        if vr == "SQ":
            items = [_elements(item, implicit, big_endian) for item in dataset[element.tag].value]
            bodies = [b"".join(item[tag] for tag in sorted(item)) for item in items]
            value = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(b)) + b for b in bodies)
            element = RawDataElement(element.tag, vr, len(value), value, 0, implicit, True)
        elif isinstance(element, RawDataElement):
            value = reversed_words(element.value or b"", word_bytes(vr) if big_endian else 1)
            element = element._replace(VR=vr, value=value)
        file = DicomBytesIO()
        file.is_implicit_VR, file.is_little_endian = implicit, True
        write_data_element(file, element, cast("str | list[str]", dataset.original_character_set))
        encoded[int(element.tag)] = file.getvalue()
    return encoded


def _vr(dataset: Dataset, element: DataElement | RawDataElement) -> str:
    try:
        if element.VR in (None, "SQ"):
            element = dataset[element.tag]
    except Exception:  # pydicom has no one error for a value that it cannot read.
        return "UN"
    return str(element.VR)[-2:]

"""A stored object's attributes, and its large values, which stay in the file until asked for."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset
from pydicom.hooks import raw_element_vr
from pydicom.tag import BaseTag
from pydicom.valuerep import BYTES_VR

from haustra.errors import NotFoundError, UndecodableError
from haustra_dicom.encoding import values
from haustra_dicom.encoding.fragments import CompressedFrames, Fragments
from haustra_dicom.encoding.part10 import open_header
from haustra_dicom.encoding.pixel_data import PixelData, check_number

PIXEL_DATA = 0x7FE0_0010
LONGEST_INLINE = 1024

_UNDEFINED = 0xFFFF_FFFF
_CHUNK = 1 << 20
_FRAME_BITS = "Rows", "Columns", "BitsAllocated"
_WORD_BYTES = {
    **dict.fromkeys(["AT", "OW", "SS", "US"], 2),
    **dict.fromkeys(["FL", "OF", "OL", "SL", "UL"], 4),
    **dict.fromkeys(["FD", "OD", "OV", "SV", "UV"], 8),
}


@dataclass(frozen=True)
class Bulk:
    vr: str
    start: int
    length: int

    @property
    def encapsulated(self) -> bool:
        return self.length == _UNDEFINED


@dataclass(frozen=True)
class Stored:
    syntax: uid.UID
    header: Dataset
    """As it came, without what is in `bulk`."""
    bulk: dict[int, Bulk]
    """By tag: the pixel data, and the other long binary values outside sequences."""
    file: BinaryIO

    @property
    def big_endian(self) -> bool:
        return self.syntax == uid.ExplicitVRBigEndian

    @property
    def pixels(self) -> PixelData:
        if not (bulk := self.bulk.get(PIXEL_DATA)):
            raise NotFoundError("The instance has no pixel data")
        return PixelData(self.syntax, self.header, self.file, bulk.vr, bulk.start, bulk.length)

    @property
    def chroma_halved(self) -> bool:
        """Of native pixel data. Some decompressors restore the chroma, and keep the label."""
        if not values.text(self.header, "PhotometricInterpretation").endswith("_422"):
            return False
        sizes = (values.integer(self.header, name) or 0 for name in _FRAME_BITS)
        return 8 * self.pixels.length < 3 * math.prod(sizes) * self.pixels.claimed_frames

    def value(self, tag: int) -> Iterator[bytes]:
        """Little endian, in pieces. Of encapsulated pixel data, the fragments one after another."""
        bulk = self.bulk[tag]
        if bulk.encapsulated:
            return iter(partial(Fragments(self.pixels).read, _CHUNK), b"")
        return self._read(tag, 0, bulk.length)

    def frames(self, numbers: Iterable[int]) -> Iterator[bytes]:
        """Counted from 1, and compressed or not as they are stored."""
        pixels = self.pixels
        if not self.bulk[PIXEL_DATA].encapsulated:
            yield from map(self._native_frame, numbers)
            return
        compressed = CompressedFrames(pixels)
        for number in numbers:
            check_number(number, compressed.count)
            yield compressed.read(number)

    def _native_frame(self, number: int) -> bytes:
        header, word = self.header, self._word(PIXEL_DATA)
        with _damage():
            per_pixel = 2 if self.chroma_halved else header.SamplesPerPixel
            bits = header.Rows * header.Columns * per_pixel * header.BitsAllocated
        if bits % 8 and self.pixels.claimed_frames > 1:
            raise UndecodableError("The frames do not each begin with a whole byte.")
        length = -(-bits // 8)
        if number * length > self.pixels.length:
            raise UndecodableError(f"The pixel data ends before frame {number} does.")
        start = (number - 1) * length
        skipped = start % word
        whole_words = -(-(skipped + length) // word) * word
        return b"".join(self._read(PIXEL_DATA, start - skipped, whole_words))[skipped:][:length]

    def _word(self, tag: int) -> int:
        """How many bytes at a time have to be reversed."""
        if not self.big_endian:
            return 1
        word = word_bytes(self.bulk[tag].vr)
        sample = (values.integer(self.header, "BitsAllocated") or 0) // 8
        if tag == PIXEL_DATA and sample in (4, 8):
            return max(word, sample)
        return word

    def _read(self, tag: int, start: int, length: int) -> Iterator[bytes]:
        self.file.seek(self.bulk[tag].start + start)
        while length:
            if not (data := self.file.read(min(length, _CHUNK))):
                raise UndecodableError("The object is cut short.")
            length -= len(data)
            yield reversed_words(data, self._word(tag))


@contextmanager
def open_stored(path: Path) -> Iterator[Stored]:
    with open_header(path, [], before=0) as opened:
        with _damage():
            header, bulk = _read_header(opened.file, opened.syntax)
        yield Stored(opened.syntax, header, bulk, opened.file)


def word_bytes(vr: str) -> int:
    return _WORD_BYTES.get(vr, 1)


def reversed_words(data: bytes, word: int) -> bytes:
    if word == 1:
        return data
    swapped, whole = bytearray(data), len(data) - len(data) % word
    for place in range(word):
        swapped[place:whole:word] = data[word - 1 - place : whole : word]
    return bytes(swapped)


def _read_header(file: BinaryIO, syntax: uid.UID) -> tuple[Dataset, dict[int, Bulk]]:
    bulk: dict[int, Bulk] = {}

    def at_fragments(tag: BaseTag, _: str | None, length: int) -> bool:
        # Finding their end would mean a visit to each, and only padding or signatures follow.
        if found := tag == PIXEL_DATA and length == _UNDEFINED:
            bulk[PIXEL_DATA] = Bulk("OB", file.tell(), length)
        return found

    order = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
    header = read_dataset(file, *order, stop_when=at_fragments, defer_size=LONGEST_INLINE)
    for raw in [*header.values()]:
        if not isinstance(raw, RawDataElement):
            continue
        if raw.tag == PIXEL_DATA or (raw.value is None and raw.length):
            vr = _vr(raw, header)
            if raw.length == _UNDEFINED:  # Only pixel data may be encapsulated.
                del header[raw.tag]
            elif vr in BYTES_VR:
                bulk[int(raw.tag)] = Bulk(vr, raw.value_tell, raw.length)
                del header[raw.tag]
            else:
                file.seek(raw.value_tell)
                header[raw.tag] = raw._replace(value=file.read(raw.length))
    return header, bulk


def _vr(raw: RawDataElement, header: Dataset) -> str:
    """Where the dictionary leaves a choice for a long value, Implicit VR means OW (PS3.5 A.1)."""
    found: dict[str, object] = {}
    raw_element_vr(raw._replace(value=b""), found, ds=header)
    return raw.VR or str(found["VR"])[-2:]


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except Exception:  # pydicom has no one error for this, and may quote the file.
        raise UndecodableError("The object's header is damaged.") from None

"""A walk over an encoded data set (PS3.5 7) that loads none of it, and stops at fixed limits.

pydicom builds whatever an undefined length holds, however deep and long, so input goes through
here before it gets there.
"""

import io
import struct
from collections.abc import Container
from contextlib import suppress
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from haustra.errors import InvalidInputError, TooLargeError

MAX_DEPTH = 32
MAX_ELEMENTS = 500_000
MAX_QUERY_ELEMENTS = 200_000
"""Items count too."""
_LONGEST_KEPT = 1 << 16

_PIXELS = range(0x7FE0_0008, 0x7FE0_0011)
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
_UNDEFINED = 0xFFFF_FFFF
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}


class MalformedError(InvalidInputError):
    """Bytes that are no data set."""


def top_elements(file: BinaryIO, syntax: str, wanted: Container[int]) -> list[RawDataElement]:
    """Check a data set up to its pixel data, and return those of its elements that are wanted."""
    return _Walk(file, syntax, MAX_ELEMENTS).top(wanted, _PIXELS)


def decode(data: bytes, syntax: str) -> Dataset:
    """A query or another message, in one of the native transfer syntaxes."""
    walk = _Walk(io.BytesIO(data), syntax, MAX_QUERY_ELEMENTS)
    walk.top((), ())
    try:
        return read_dataset(io.BytesIO(data), walk.implicit, walk.little)
    except Exception:  # pydicom has no one error for this.
        raise MalformedError("The data set cannot be parsed as DICOM") from None


class _Walk:
    """It passes what pydicom can read, such as VRs that are left out against the syntax."""

    def __init__(self, file: BinaryIO, syntax: str, most: int) -> None:
        self.implicit = syntax == uid.ImplicitVRLittleEndian
        self.little = syntax != uid.ExplicitVRBigEndian
        order = "<" if self.little else ">"
        self._plain, self._with_vr = struct.Struct(f"{order}HHI"), struct.Struct(f"{order}HH2sH")
        self._item_tag = self._plain.pack(*divmod(_ITEM, 1 << 16), 0)[:4]
        self._file, self._most, self._count = file, most, 0

    def top(self, wanted: Container[int], until: Container[int]) -> list[RawDataElement]:
        file, found, implicit = self._file, [], self._has_no_vr()
        while (head := self._head(implicit)) and head[0] not in until and head[0] != _ITEM_END:
            tag, vr, length = head
            if tag not in wanted:
                self._value(vr, length, implicit, 0)
                continue
            start = file.tell()
            self._value(vr, length, implicit, 0)
            end = file.tell()
            file.seek(start)
            value = file.read(min(end - start - 8 * (length == _UNDEFINED), _LONGEST_KEPT))
            file.seek(end)
            name = vr.decode() if vr else None
            found.append(
                RawDataElement(BaseTag(tag), name, len(value), value, 0, implicit, self.little)
            )
        return found

    def _has_no_vr(self) -> bool:
        ahead = self._file.read(6)
        self._file.seek(-len(ahead), io.SEEK_CUR)
        return not _is_vr(ahead[4:])

    def _head(self, implicit: bool) -> tuple[int, bytes, int] | None:
        """The next tag, its VR if one is written, and its length. None at the end."""
        self._count += 1
        if self._count > self._most:
            raise TooLargeError(f"The data set has more than {self._most} elements")
        if len(data := self._file.read(8)) < 8:
            return None
        group, element, vr, length = self._with_vr.unpack(data)
        if implicit or group == 0xFFFE or not _is_vr(vr):
            vr, length = b"", self._plain.unpack(data)[2]
        elif vr in _LONG_VRS:
            length = int.from_bytes(self._file.read(4), "little" if self.little else "big")
        return group << 16 | element, vr, length

    def _value(self, vr: bytes, length: int, implicit: bool, depth: int) -> None:
        file = self._file
        if length == _UNDEFINED:
            self._items(None, implicit, depth + 1, opaque=vr in (b"OB", b"OW"))
            return
        if length >= 8 and vr in (b"SQ", b"UN", b""):
            end = file.tell() + length
            if file.read(4) == self._item_tag:
                file.seek(end - length)
                # Readers can pass over a value of known length, so only the limits count in it.
                with suppress(MalformedError):
                    self._items(end, implicit, depth + 1)
            file.seek(end - 1)
        elif length:
            file.seek(length - 1, io.SEEK_CUR)
        if length and not file.read(1):
            raise MalformedError("An element is longer than the data set")

    def _items(self, end: int | None, implicit: bool, depth: int, *, opaque: bool = False) -> None:
        if depth > MAX_DEPTH:
            raise TooLargeError(f"Sequences are nested more than {MAX_DEPTH} deep")
        while end is None or self._file.tell() < end:
            tag, _, length = self._head(True) or (0, b"", 0)
            if tag == _SEQUENCE_END:
                return
            if tag != _ITEM:
                raise MalformedError("A sequence does not end, or holds what is no item")
            if opaque:
                self._value(b"OB", length, implicit, depth)
            else:
                self._item(length, implicit, depth)

    def _item(self, length: int, implicit: bool, depth: int) -> None:
        start, implicit = self._file.tell(), implicit or self._has_no_vr()
        while length == _UNDEFINED or self._file.tell() < start + length:
            if not (head := self._head(implicit)):
                raise MalformedError("An item of a sequence does not end")
            if head[0] == _ITEM_END:
                return
            self._value(head[1], head[2], implicit, depth)


def _is_vr(two: bytes) -> bool:
    return two.isalpha() and two.isupper()

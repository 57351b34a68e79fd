"""A walk over an encoded data set (PS3.5 7) that loads none of it, and stops at fixed limits.

pydicom builds whatever an undefined length holds, however deep and long, and reads a value that
is cut short without a word. So input goes through here before it gets there.
"""

import io
import math
import struct
from collections.abc import Container
from contextlib import suppress
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from haustra.errors import InvalidInputError, TooLargeError

MAX_DEPTH = 32
MAX_ELEMENTS = 500_000
MAX_QUERY_ELEMENTS = 200_000
"""Items count too, but for the fragments of pixel data."""
MAX_FRAGMENTS = 2_000_000
_MAX_META_ELEMENTS = 100
_LONGEST_KEPT = 1 << 16
_WINDOW = 1 << 13

_PIXEL_DATA = 0x7FE0_0010
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
_UNDEFINED = 0xFFFF_FFFF
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_MAY_HOLD_ITEMS = {b"SQ", b"UN", b""}

Elements = dict[int, tuple[bytes, bytes]]
"""By tag, the VR if one is written, and the first 64 KiB of the value."""


class MalformedError(InvalidInputError):
    """Bytes that are no data set."""


def check(file: BinaryIO, syntax: str, wanted: Container[int]) -> Elements:
    """Check the rest of a file, and return those of its top elements that are wanted."""
    return _Walk(file, syntax, MAX_ELEMENTS).top(wanted)


def read_meta(file: BinaryIO, wanted: Container[int]) -> Elements:
    """The same for the file meta information, which leaves the file at its data set."""
    walk = _Walk(file, uid.ExplicitVRLittleEndian, _MAX_META_ELEMENTS)
    found = walk.top(wanted, group=b"\2\0")
    file.seek(walk.at)
    return found


def decode(data: bytes, syntax: uid.UID) -> Dataset:
    """A query or another message, in one of the native transfer syntaxes."""
    _Walk(io.BytesIO(data), syntax, MAX_QUERY_ELEMENTS).top(())
    try:
        return read_dataset(io.BytesIO(data), syntax.is_implicit_VR, syntax.is_little_endian)
    except Exception:  # pydicom has no one error for this.
        raise MalformedError("The data set cannot be parsed as DICOM") from None


class _Walk:
    """It passes what pydicom can read, such as VRs that are left out against the syntax.

    It never seeks back, which is slow in a deflated file.
    """

    def __init__(self, file: BinaryIO, syntax: str, most: int) -> None:
        order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
        self._with_vr, self._length = struct.Struct(f"{order}HH2sH"), struct.Struct(f"{order}I")
        self._item_tag = struct.pack(f"{order}HH", *divmod(_ITEM, 1 << 16))
        self._file, self._most, self._elements, self._fragments = file, most, 0, 0
        self.at = self._window_at = file.tell()
        self._window = b""
        self._bound = math.inf
        """Where the innermost value of known length ends."""

    def top(self, wanted: Container[int], group: bytes = b"") -> Elements:
        found: Elements = {}
        implicit = self._has_no_vr()
        while (not group or self._peek(2) == group) and (head := self._head(implicit)):
            tag, vr, length = head
            if tag == _ITEM_END:
                break
            start = self.at
            offset = start - self._window_at
            plain = vr not in _MAY_HOLD_ITEMS and tag < _PIXEL_DATA
            if plain and offset + length <= len(self._window):  # Most of a header, made quick.
                if tag in wanted:
                    found[tag] = vr, self._window[offset : offset + min(length, _LONGEST_KEPT)]
                self.at += length
                continue
            # Of a repeated element the last counts, as in pydicom, unless finding its end is work.
            keep = tag in wanted and not (length == _UNDEFINED and tag in found)
            value = self._peek(min(length, _LONGEST_KEPT)) if keep else b""
            self._value(vr, length, implicit, 0, opaque=tag == _PIXEL_DATA)
            if keep:
                found[tag] = vr, value[: self.at - start - 8] if length == _UNDEFINED else value
            if tag == _PIXEL_DATA:
                with suppress(MalformedError):  # Writers leave padding and stray bytes here.
                    while head := self._head(implicit):
                        self._value(head[1], head[2], implicit, 0)
                break
        return found

    def _peek(self, count: int) -> bytes:
        """The next bytes; fewer at the end."""
        start = self.at - self._window_at
        if start + count > len(self._window):
            if start > len(self._window):
                self._file.seek(self.at)
            self._window = self._window[start:] + self._file.read(max(count, _WINDOW))
            self._window_at, start = self.at, 0
        return self._window[start : start + count]

    def _has_no_vr(self) -> bool:
        vr = self._peek(6)[4:]
        return not (vr.isalpha() and vr.isupper())

    def _head(self, implicit: bool) -> tuple[int, bytes, int] | None:
        """The next tag, its VR if one is written, and its length. None at the end."""
        self._elements += 1
        if self._elements > self._most:
            raise TooLargeError(f"The data set has more than {self._most} elements")
        if self.at + 8 > self._bound:
            return None
        data = self._peek(12)
        try:
            group, element, vr, length = self._with_vr.unpack_from(data)
            if implicit or group == 0xFFFE or not (vr.isalpha() and vr.isupper()):
                vr, (length,) = b"", self._length.unpack_from(data, 4)
            elif vr in _LONG_VRS:
                (length,) = self._length.unpack_from(data, 8)
                self.at += 4
        except struct.error:
            if any(data):
                raise MalformedError("The data set is cut short") from None
            return None
        self.at += 8
        return group << 16 | element, vr, length

    def _value(
        self, vr: bytes, length: int, implicit: bool, depth: int, *, opaque: bool = False
    ) -> None:
        if length == _UNDEFINED:
            if opaque or vr in (b"OB", b"OW"):
                self._pass_fragments()
            else:
                self._items(None, implicit, depth + 1)
            return
        end = self.at + length
        may_nest = vr in _MAY_HOLD_ITEMS and length >= 8 and not opaque and end <= self._bound
        if may_nest and self._peek(4) == self._item_tag:
            outer, self._bound = self._bound, end
            # Readers can pass over a value of known length, so only the limits count in it.
            with suppress(MalformedError):
                self._items(end, implicit, depth + 1)
            self._bound = outer
        self._pass_to(end)

    def _pass_to(self, end: int) -> None:
        if end > self._bound:
            raise MalformedError("An element is longer than its sequence")
        if end > self._window_at + len(self._window):
            self.at = end - 1
            if not self._peek(1):
                raise MalformedError("The data set is cut short, or a length in it is wrong")
        self.at = end

    def _next_item(self) -> int | None:
        """Its length, or None at the sequence's end."""
        tag, _, length = self._head(True) or (0, b"", 0)
        if tag not in (_ITEM, _SEQUENCE_END):
            raise MalformedError("The data set is cut short, or a sequence in it is damaged")
        return length if tag == _ITEM else None

    def _pass_fragments(self) -> None:
        while (length := self._next_item()) is not None:
            self._elements -= 1
            self._fragments += 1
            if self._fragments > MAX_FRAGMENTS:
                raise TooLargeError(f"The pixel data has more than {MAX_FRAGMENTS} fragments")
            self._pass_to(self.at + length)

    def _items(self, end: int | None, implicit: bool, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise TooLargeError(f"Sequences are nested more than {MAX_DEPTH} deep")
        while (end is None or self.at < end) and (length := self._next_item()) is not None:
            self._item(length, implicit or self._has_no_vr(), depth)

    def _item(self, length: int, implicit: bool, depth: int) -> None:
        end = self.at + length
        while length == _UNDEFINED or self.at < end:
            if not (head := self._head(implicit)):
                raise MalformedError("The data set is cut short")
            if head[0] == _ITEM_END:
                return
            self._value(head[1], head[2], implicit, depth, opaque=head[0] == _PIXEL_DATA)

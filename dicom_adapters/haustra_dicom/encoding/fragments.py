"""The fragments of encapsulated pixel data (PS3.5 A.4), found without reading them."""

import io
import os
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

from pydicom import uid

from haustra.catalog.clips import MAX_FRAMES
from haustra.errors import TooLargeError, UndecodableError
from haustra_dicom.encoding.pixel_data import PixelData

MAX_FRAGMENTS = 2 * MAX_FRAMES
ITEM = b"\xfe\xff\x00\xe0"
_LONGEST_FRAME = 256 << 20
_FRAME_STARTS = b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP"


class Fragments(io.RawIOBase):
    """Their values as one stream. Of a file that is cut short, it holds what is there."""

    def __init__(self, pixels: PixelData) -> None:
        self._file = pixels.file.fileno()
        self._position = 0
        self._offsets, self._starts = array("q"), array("q", [0])
        """Where each fragment's value begins, in the file and in the stream."""
        size = os.fstat(self._file).st_size
        if (length := self._item_length(pixels.start)) is None:
            raise UndecodableError("The pixel data is not encapsulated, as its syntax requires.")
        self._table = pixels.start + 8, length
        offset = pixels.start + 8 + length
        while (length := self._item_length(offset)) is not None:
            if len(self._offsets) == MAX_FRAGMENTS:
                raise TooLargeError(f"The pixel data has over {MAX_FRAGMENTS:,} fragments.")
            self._offsets.append(offset + 8)
            self._starts.append(self._starts[-1] + min(length, size - offset - 8))
            offset += 8 + length

    def _item_length(self, offset: int) -> int | None:
        head = os.pread(self._file, 8, offset)
        return int.from_bytes(head[4:], "little") if len(head) == 8 and head[:4] == ITEM else None

    def frame_bounds(self, claimed: int, syntax: uid.UID) -> Sequence[int]:
        """Where each frame of a picture syntax begins in the stream, and where the last ends.

        An Extended Offset Table need not be read, as it means one fragment for each frame.
        """
        if len(self._offsets) == claimed:
            return self._starts
        start, length = self._table
        if claimed == 1 and length <= 4:
            firsts = [0]
        elif length == 4 * claimed <= 4 * len(self._offsets):
            table = struct.unpack(f"<{claimed}I", os.pread(self._file, length, start))
            firsts = [bisect_left(self._offsets, self._offsets[0] + at) for at in table]
        elif syntax == uid.RLELossless:
            return self._starts
        else:
            heads = (os.pread(self._file, 6, offset) for offset in self._offsets)
            firsts = [at for at, head in enumerate(heads) if head.startswith(_FRAME_STARTS)]
        return [*(self._starts[first] for first in firsts), self._starts[-1]]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._starts[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, done = memoryview(buffer), 0
        while done < len(view) and self._position < self._starts[-1]:
            at = bisect_right(self._starts, self._position) - 1
            part = view[done : done + self._starts[at + 1] - self._position]
            offset = self._offsets[at] + self._position - self._starts[at]
            if not (count := os.preadv(self._file, [part], offset)):
                break
            done += count
            self._position += count
        return done


class CompressedFrames:
    """The frames that the fragments hold. pydicom would walk all fragments for each frame."""

    def __init__(self, pixels: PixelData) -> None:
        self._fragments = Fragments(pixels)
        self._bounds = self._fragments.frame_bounds(pixels.claimed_frames, pixels.syntax)
        self.count = len(self._bounds) - 1

    def read(self, number: int) -> bytes:
        """Counted from 1. Raises IndexError beyond `count`."""
        start, end = self._bounds[number - 1], self._bounds[number]
        if end - start > _LONGEST_FRAME:
            raise TooLargeError(f"A compressed frame has over {_LONGEST_FRAME >> 20} MiB.")
        self._fragments.seek(start)
        return self._fragments.read(end - start) or b""

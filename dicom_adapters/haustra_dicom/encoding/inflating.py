"""Reading a deflated data set as a file, at any place, without inflating all that lies before."""

import io
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from haustra.errors import TooLargeError

CHECKPOINT_BYTES = 8 << 20
"""Of inflated data between two checkpoints, each of which takes about 50 KB."""
_FILES_REMEMBERED = 32
_DEFLATED_AT_ONCE, _INFLATED_AT_ONCE = 16 << 10, 1 << 20


class Checkpoint(NamedTuple):
    offset: int
    """In the deflated file."""
    stream: Any
    """A `zlib.decompressobj`, whose class has no public name."""


Checkpoints = dict[int, Checkpoint]
"""By position in the inflated data. They are only ever added, so threads may share them."""


def checkpoints_of(path: Path) -> Checkpoints:
    """What this process knows of a file, so that a clip's next turn goes on near its last."""
    about = path.stat()
    return _checkpoints(path, about.st_ino, about.st_size, about.st_mtime_ns)


@lru_cache(_FILES_REMEMBERED)
def _checkpoints(*_identity: object) -> Checkpoints:
    return {}


def check_inflated(position: int, limit: int) -> None:
    if position > limit:
        raise TooLargeError(f"The deflated data passes the limit of {limit >> 20} MiB.")


class Inflater(io.RawIOBase):
    """The rest of a deflated file, inflated as it is read. A seek goes on from a checkpoint."""

    def __init__(self, source: BinaryIO, limit: int, checkpoints: Checkpoints) -> None:
        self.limit = limit
        self._source, self._checkpoints = source, checkpoints
        checkpoints.setdefault(0, Checkpoint(source.tell(), zlib.decompressobj(-zlib.MAX_WBITS)))
        self._resume(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)
        data = self._inflate(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = {io.SEEK_SET: offset, io.SEEK_CUR: self._position + offset}[whence]
        check_inflated(target, self.limit)
        nearest = min(target // CHECKPOINT_BYTES, len(self._checkpoints) - 1) * CHECKPOINT_BYTES
        if not nearest <= self._position <= target:
            self._resume(nearest)
        while self._position < target and self._inflate(target - self._position):
            pass
        return self._position

    def _resume(self, position: int) -> None:
        checkpoint = self._checkpoints[position]
        self._source.seek(checkpoint.offset)
        self._stream, self._position = checkpoint.stream.copy(), position

    def _inflate(self, wanted: int) -> bytes:
        next_checkpoint = (self._position // CHECKPOINT_BYTES + 1) * CHECKPOINT_BYTES
        most = min(wanted, _INFLATED_AT_ONCE, next_checkpoint - self._position)
        while most and not self._stream.eof:
            deflated = self._stream.unconsumed_tail or self._source.read(_DEFLATED_AT_ONCE)
            data: bytes = self._stream.decompress(deflated, most)
            if data or not deflated:
                self._position += len(data)
                check_inflated(self._position, self.limit)
                if self._position == next_checkpoint:
                    here = Checkpoint(self._source.tell(), self._stream.copy())
                    self._checkpoints.setdefault(next_checkpoint, here)
                return data
        return b""

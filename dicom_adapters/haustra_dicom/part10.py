"""Reading the start of a Part 10 file, without loading or inflating the rest."""

import io
import re
import struct
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from pydicom import Dataset, config, uid
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag

from haustra.errors import TooLargeError, UndecodableError
from haustra_dicom import structure

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_INFLATED_HEADER = 16 << 20
MAX_INFLATED = 1 << 30
"""Bytes that a deflated object may inflate to, before its pixel data and in all."""

IMPLEMENTATION_CLASS = uid.UID("2.25.214130829575036374652840946733517093512")
_PREAMBLE = bytes(128) + b"DICM"
_SYNTAX = 0x0002_0010
_UID = re.compile(rb"[\w.-]{1,64}")


@dataclass(frozen=True)
class Opened:
    syntax: uid.UID
    header: Dataset
    file: BinaryIO
    """Inflated if need be, and placed at the first element that was not read."""


@contextmanager
def open_header(path: Path, tags: Sequence[BaseTag], before: int) -> Iterator[Opened]:
    """Read the elements named in `tags`, stopping at the first from `before` on."""
    with _data_set(path, MAX_INFLATED_HEADER) as (syntax, stream, inflater):
        header = read_dataset(
            stream,
            syntax == uid.ImplicitVRLittleEndian,
            syntax != uid.ExplicitVRBigEndian,
            stop_when=lambda tag, vr, length: tag >= before,
            specific_tags=[*tags],
        )
        if inflater:
            inflater.limit = MAX_INFLATED
        yield Opened(syntax, header, stream)


def check_file(file: Path | bytes, wanted: Container[int]) -> tuple[uid.UID, structure.Elements]:
    """Refuse a file that is malformed, cut short or past a limit. Returns the wanted elements."""
    with _data_set(file, MAX_INFLATED) as (syntax, stream, _):
        return syntax, structure.check(stream, syntax, wanted)


@contextmanager
def _data_set(
    source: Path | bytes, limit: int
) -> Iterator[tuple[uid.UID, BinaryIO, "_Inflater | None"]]:
    try:
        file = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
    except OSError as error:
        raise UndecodableError(f"The file cannot be read: {error.strerror}.") from None
    with file:
        syntax = read_syntax(file)
        inflater = _Inflater(file, limit) if syntax == uid.DeflatedExplicitVRLittleEndian else None
        yield syntax, io.BufferedReader(inflater) if inflater else file, inflater


def check_inflated(position: int, limit: int = MAX_INFLATED) -> None:
    if position > limit:
        raise TooLargeError(f"The deflated data passes the limit of {limit >> 20} MiB.")


def file_start(sop_class: str, instance_uid: str, syntax: str) -> bytes:
    """The preamble and file meta information for a data set that came without (PS3.10 7.1)."""
    meta = b"\2\0\1\0OB\0\0\2\0\0\0\0\1"
    named = {0x02: sop_class, 0x03: instance_uid, 0x10: syntax, 0x12: IMPLEMENTATION_CLASS}
    for element, text in named.items():
        value = text.encode("ascii", "replace")[:64]
        value += bytes(len(value) % 2)
        meta += struct.pack("<HH2sH", 2, element, b"UI", len(value)) + value
    return _PREAMBLE + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(meta)) + meta


def read_syntax(file: BinaryIO) -> uid.UID:
    """Read the file meta information, which leaves the file at its data set."""
    if file.read(len(_PREAMBLE))[128:] != b"DICM":
        raise UndecodableError("The file is not a DICOM Part 10 file.")
    try:
        _, value = structure.read_meta(file, [_SYNTAX]).get(_SYNTAX, (b"", b""))
    except structure.MalformedError:
        raise UndecodableError("The file meta information is damaged.") from None
    if not _UID.fullmatch(value := value.strip(b"\0 ")):
        raise UndecodableError("The file names no transfer syntax.")
    return uid.UID(value.decode(), config.IGNORE)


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
        check_inflated(target, self.limit)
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
                check_inflated(self._position, self.limit)
                return data
        return b""

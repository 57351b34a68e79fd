"""Reading the start of a Part 10 file, without loading or inflating the rest."""

import io
import re
import struct
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, config, uid
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag

from haustra.errors import UndecodableError
from haustra_dicom.encoding import validation
from haustra_dicom.encoding.inflating import Inflater, checkpoints_of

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
    try:
        file = path.open("rb")
    except OSError as error:
        raise UndecodableError(f"The file cannot be read: {error.strerror}.") from None
    with file:
        stream: BinaryIO = file
        inflater = None
        if (syntax := read_syntax(file)) == uid.DeflatedExplicitVRLittleEndian:
            inflater = Inflater(file, MAX_INFLATED_HEADER, checkpoints_of(path))
            stream = io.BufferedReader(inflater)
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


def check_file(source: Path | bytes, wanted: Container[int]) -> tuple[uid.UID, validation.Elements]:
    """Refuse a file that is malformed, cut short or past a limit. Returns the wanted elements."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        stream: BinaryIO = file
        if (syntax := read_syntax(file)) == uid.DeflatedExplicitVRLittleEndian:
            stream = io.BufferedReader(Inflater(file, MAX_INFLATED, {}))
        return syntax, validation.check(stream, syntax, wanted)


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
        _, value = validation.read_meta(file, [_SYNTAX]).get(_SYNTAX, (b"", b""))
    except validation.MalformedError:
        raise UndecodableError("The file meta information is damaged.") from None
    if not _UID.fullmatch(value := value.strip(b"\0 ")):
        raise UndecodableError("The file names no transfer syntax.")
    return uid.UID(value.decode(), config.IGNORE)

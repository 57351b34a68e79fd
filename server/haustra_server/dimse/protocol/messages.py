"""The messages of an established association (PS3.8 annex E), streamed in the caller's thread."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO, cast

from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import UID
from pynetdicom.presentation import PresentationContext

from haustra.errors import TooLargeError
from haustra_dicom.encoding import validation
from haustra_server.dimse.protocol.commands import RESPONSE, Command, CommandField, ProtocolError
from haustra_server.dimse.protocol.pdu_stream import STALL_SECONDS, HungUpError, Pdu, PduStream

MAX_COMMAND_BYTES = 64 << 10
MAX_QUERY_BYTES = 4 << 20
"""Only a C-STORE's data set, which goes to disk, may be larger."""
ANSWER_SECONDS = 300
"""A PACS may fetch from tape, or check a long video, before it answers."""

_PDV_HEAD = struct.Struct(">IBB")
_BOTH_HEADS = struct.Struct(">BxIIBB")
_COMMAND, _LAST = 1, 2
_BYTES_AT_ONCE = 256 << 10


class ReleasedError(HungUpError):
    """The other side asked to end the association, and waits for the reply."""


@dataclass(frozen=True)
class Context:
    id: int
    sop_class: UID
    syntax: UID
    we_ask: bool
    """Whether our side may send requests in it."""

    def encode(self, dataset: Dataset) -> bytes:
        file = DicomBytesIO()
        file.is_implicit_VR = self.syntax.is_implicit_VR
        file.is_little_endian = self.syntax.is_little_endian
        write_dataset(file, dataset)
        return file.getvalue()


class Channel:
    def __init__(
        self,
        stream: PduStream,
        accepted: Iterable[PresentationContext],
        longest: int,
        options: Mapping[str, bytes] | None = None,
    ) -> None:
        """`longest` is the other side's limit for a PDU, and 0 if it has none."""
        self.stream = stream
        self.options = options or {}
        """By SOP class, what extended negotiation agreed on."""
        self.contexts = {
            c.context_id: Context(
                c.context_id, cast(UID, c.abstract_syntax), c.transfer_syntax[0], bool(c.as_scu)
            )
            for c in accepted
            if c.context_id
        }
        self._fragment = max(min(longest or _BYTES_AT_ONCE, _BYTES_AT_ONCE) - 6, 2) & ~1
        self._left_in_pdu = 0
        self._message_id = 0
        self._cancelled: int | None = None

    def receive(self, patience: float) -> Command:
        """The next command. Its data set, if it has one, must be read before anything else."""
        data = b""
        while True:
            context_id, flags, length = self._next_value(patience)
            if not flags & _COMMAND or context_id not in self.contexts:
                raise ProtocolError("Data came without a command, or in a context not agreed on")
            if len(data) + length > MAX_COMMAND_BYTES:
                raise ProtocolError(f"A command is longer than {MAX_COMMAND_BYTES >> 10} KiB")
            data += self.stream.take(length)
            if flags & _LAST:
                command = Command.decode(context_id, data)
                if not command.needs_no_answer:  # Many clients give every request the same ID.
                    self._cancelled = None
                return command
            patience = STALL_SECONDS

    def data_set(self, command: Command) -> Iterator[memoryview]:
        """Its bytes, as views that are each valid until the next is asked for."""
        flags = 0 if command.has_data_set else _LAST
        while not flags & _LAST:
            try:
                context_id, flags, length = self._next_value(STALL_SECONDS, within=True)
            except HungUpError:
                raise ProtocolError("The transfer was broken off") from None
            if flags & _COMMAND or context_id != command.context_id:
                raise ProtocolError("Another message began inside a data set")
            yield from self.stream.pieces(length)

    def discard(self, command: Command) -> None:
        for _ in self.data_set(command):
            pass

    def decoded(self, command: Command) -> Dataset:
        """Its data set, which has been read to the end even if it is refused."""
        data = bytearray()
        for piece in self.data_set(command):
            if len(data) <= MAX_QUERY_BYTES:
                data += piece
        if len(data) > MAX_QUERY_BYTES:
            raise TooLargeError(f"The request is longer than {MAX_QUERY_BYTES >> 20} MiB")
        return validation.decode(bytes(data), self.contexts[command.context_id].syntax)

    def next_message_id(self) -> int:
        self._message_id = self._message_id % 0xFFFF + 1
        return self._message_id

    def send(self, command: Command, data_set: bytes = b"") -> None:
        data = self.framed(command.context_id, data_set) if command.has_data_set else b""
        self.stream.send(self.framed_command(command) + data)

    def send_file(self, command: Command, file: BinaryIO, *, pad: bool = False) -> None:
        """Send the rest of a file as the data set; with `pad`, made even in length."""
        size = max(_BYTES_AT_ONCE // self._fragment, 1) * self._fragment
        waiting, chunk = self.framed_command(command), file.read(size)
        try:
            while following := file.read(size):
                self.stream.send(waiting + self.framed(command.context_id, chunk, last=False))
                waiting, chunk = b"", following
        except OSError as error:  # A message that has begun cannot be taken back.
            raise ProtocolError(f"A stored file cannot be read: {error.strerror}") from None
        if pad and len(chunk) % 2:
            chunk += b"\0"
        self.stream.send(waiting + self.framed(command.context_id, chunk))

    def framed_command(self, command: Command) -> bytes:
        return self.framed(command.context_id, command.encode(), _COMMAND)

    def framed(self, context_id: int, data: bytes, flags: int = 0, *, last: bool = True) -> bytes:
        """Data as P-DATA-TF PDUs of a length that the other side takes."""
        parts = []
        for at in range(0, len(data) or 1, self._fragment):
            piece = data[at : at + self._fragment]
            ends = _LAST if last and at + self._fragment >= len(data) else 0
            size = len(piece)
            parts += [
                _BOTH_HEADS.pack(Pdu.DATA, size + 6, size + 2, context_id, flags | ends),
                piece,
            ]
        return b"".join(parts)

    def response_to(self, request: Command) -> Command:
        """Wait for it. A C-CANCEL that comes first is kept for `is_cancelled`."""
        while (command := self.receive(ANSWER_SECONDS)).kind == CommandField.CANCEL:
            self._cancelled = command.answers
        if command.kind != request.kind | RESPONSE or command.status is None:
            raise ProtocolError("Another message came in place of the answer")
        self.discard(command)
        return command

    def is_cancelled(self, request: Command) -> bool:
        """It raises if the other side has hung up."""
        while not self._cancels(request) and (self._left_in_pdu or self.stream.has_input()):
            command = self.receive(STALL_SECONDS)
            if not command.needs_no_answer:
                raise ProtocolError("A request came before the last one was answered")
            self.discard(command)
            if command.kind == CommandField.CANCEL:
                self._cancelled = command.answers
        return self._cancels(request)

    def _cancels(self, request: Command) -> bool:
        return self._cancelled is not None and self._cancelled == request.message_id

    def _next_value(self, patience: float, *, within: bool = False) -> tuple[int, int, int]:
        """The context, flags and length of the next presentation data value."""
        if not self._left_in_pdu:
            if within:
                self.stream.acknowledge()
            kind, length = self.stream.next_pdu(patience)
            if kind == Pdu.RELEASE:
                self.stream.take(length)
                raise ReleasedError("The other side ended the association")
            if kind == Pdu.ABORT:
                raise HungUpError("The other side aborted the association")
            if kind != Pdu.DATA or length < _PDV_HEAD.size:
                raise ProtocolError("A PDU came that has no place in an association")
            self._left_in_pdu = length
        length, context_id, flags = _PDV_HEAD.unpack(self.stream.take(_PDV_HEAD.size))
        self._left_in_pdu -= length + 4
        if length < 2 or (self._left_in_pdu and self._left_in_pdu < _PDV_HEAD.size):
            raise ProtocolError("The lengths inside a PDU do not add up")
        return context_id, flags, length - 2

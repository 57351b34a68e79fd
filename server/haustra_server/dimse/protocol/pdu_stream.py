"""A connection that carries PDUs (PS3.8 9.3), with a limit on every wait and every length."""

import select
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum

from pynetdicom.pdu import A_ABORT_RQ

from haustra_server.dimse.protocol.commands import ProtocolError

MAX_PDU_BYTES = 1 << 20
STALL_SECONDS = 30

PDU_HEAD = struct.Struct(">BxI")
_BUFFER_BYTES = 256 << 10
_DRIP_BYTES = 512
_CHECK_SECONDS = 0.5
_KEEPALIVE = {socket.TCP_KEEPIDLE: 300, socket.TCP_KEEPINTVL: 30, socket.TCP_KEEPCNT: 10}


class Pdu(IntEnum):
    REQUEST = 1
    ACCEPT = 2
    REJECT = 3
    DATA = 4
    RELEASE = 5
    ABORT = 7


class HungUpError(ProtocolError):
    """The connection ended, or was ended, between two PDUs."""


class PduStream:
    def __init__(
        self, connection: socket.socket, check: Callable[[], object] | None = None
    ) -> None:
        """`check` is called between writes and throughout each wait, and raises to end the work."""
        self._check = check
        connection.settimeout(STALL_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A machine that was switched off, or unplugged, never closes its connections.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        self.connection = connection
        self.waiting_since: float | None = None
        """While blocked on the other side, the monotonic time at which it last kept up."""
        self.in_request = False
        """Set by whoever serves it, so that stopping lets the request finish."""
        self._kept_up_at = time.monotonic()
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._start = self._end = 0

    def next_pdu(self, patience: float = STALL_SECONDS) -> tuple[int, int]:
        """The type and length of the next PDU, whose content the caller then takes."""
        if self._start == self._end and not self._fill(patience):
            raise HungUpError("The other side hung up")
        kind, length = PDU_HEAD.unpack(self.take(PDU_HEAD.size))
        if not Pdu.REQUEST <= kind <= Pdu.ABORT:
            raise ProtocolError("What it sent is not DICOM")
        # Some senders count the maximum length without the headers inside the PDU.
        if length > MAX_PDU_BYTES + 1024:
            raise ProtocolError(f"A PDU is longer than the limit of {MAX_PDU_BYTES >> 20} MiB")
        return kind, length

    def take(self, count: int) -> bytes:
        if self._start + count <= self._end:
            self._start += count
            return bytes(self._buffer[self._start - count : self._start])
        return b"".join(map(bytes, self.pieces(count)))

    def pieces(self, count: int) -> Iterator[memoryview]:
        """The next bytes, as views that are each valid until the next is asked for."""
        while count:
            if self._start == self._end:
                self.acknowledge()
                if not self._fill(STALL_SECONDS):
                    raise ProtocolError("The transfer was broken off")
            piece = self._buffer[self._start : min(self._start + count, self._end)]
            self._start += len(piece)
            count -= len(piece)
            yield piece

    def acknowledge(self) -> None:
        """Before a wait inside a message: a sender with Nagle's algorithm holds the rest back
        until our ACK, which Linux would delay by 40 ms."""
        if self._start == self._end:
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def has_input(self, seconds: float = 0) -> bool:
        if self._start < self._end:
            return True
        if isinstance(self.connection, ssl.SSLSocket) and self.connection.pending():
            return True
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    def send(self, data: bytes) -> None:
        if self._check:
            self._check()
        self.waiting_since = time.monotonic()
        try:
            self.connection.sendall(data)
        except TimeoutError:
            raise ProtocolError(f"The other side took nothing for {STALL_SECONDS} s") from None
        except OSError:
            raise HungUpError("The other side hung up") from None
        finally:
            self.waiting_since, self._kept_up_at = None, time.monotonic()

    def abort(self) -> None:
        """Tell the other side that it is over, unless that would mean waiting."""
        pdu = A_ABORT_RQ()
        pdu.source = pdu.reason_diagnostic = 0
        with suppress(OSError):
            self.connection.setblocking(False)
            self.connection.send(pdu.encode())
        self.cut()

    def cut(self) -> None:
        """End the connection, from any thread."""
        with suppress(OSError):
            # An SSLSocket's own method would let a later write go out in the clear.
            socket.socket.shutdown(self.connection, socket.SHUT_RDWR)

    def _fill(self, patience: float) -> bool:
        deadline = time.monotonic() + patience
        self.waiting_since = self._kept_up_at
        self._start = self._end = 0
        try:
            while True:
                if self._check and not self.has_input(_CHECK_SECONDS):
                    self._check()
                elif (received := self._receive()) is not None:
                    self._end = received
                    return received > 0
                if time.monotonic() >= deadline:
                    raise ProtocolError(f"Nothing arrived for {patience:.0f} s")
        finally:
            self.waiting_since = None
            if self._end >= _DRIP_BYTES:
                self._kept_up_at = time.monotonic()

    def _receive(self) -> int | None:
        """How many bytes came: 0 if the connection has ended, and None if it is only silent."""
        try:
            return self.connection.recv_into(self._buffer)
        except TimeoutError as error:
            return 0 if error.errno else None  # With one, TCP has found the other machine gone.
        except OSError:
            return 0

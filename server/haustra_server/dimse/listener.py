"""The listener. Each connection gets a thread, in which it is let in and then served."""

import logging
import socket
import threading
import time
from contextlib import closing, suppress
from functools import partial
from typing import Self

from haustra.archive import Archive
from haustra.errors import UnavailableError
from haustra.logs import log_failure
from haustra.pacs.refusal_log import Cause
from haustra_server.dimse import association, tls
from haustra_server.dimse.callers import Caller, identify, note_refusal, parse_address
from haustra_server.dimse.protocol import acse
from haustra_server.dimse.protocol.commands import ProtocolError
from haustra_server.dimse.protocol.connection_limits import ConnectionLimit
from haustra_server.dimse.protocol.pdu_stream import HungUpError, PduStream

log = logging.getLogger(__name__)

MAX_ASSOCIATIONS = 64
MAX_QUERYING = 64
"""Associations that query or retrieve. Their places are apart, so that storing always has room."""
MAX_OPENING = 128
"""Connections that wait for a place of either kind. Any of them gives way to a newcomer."""
SILENT_SECONDS = 2.0
"""When all places are taken, an association that has been silent so long gives way."""
QUEUE_SECONDS = 10.0
FINISH_SECONDS = 15
"""How long requests in flight get when the listener stops."""
_RELEASE_SECONDS = 0.5


class Listener:
    """It serves while its `with` block lasts."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._tls = archive, tls.server_context(archive.settings)
        self._opening = ConnectionLimit(MAX_OPENING, None)
        self._associations = ConnectionLimit(MAX_ASSOCIATIONS, SILENT_SECONDS)
        self._querying = ConnectionLimit(MAX_QUERYING, SILENT_SECONDS)
        # PostgreSQL's connections are few, and slow queries must not take those of intake.
        self._for_queries = Archive(archive.settings) if archive.settings.cluster else archive
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        host, port = self._archive.settings.dicom_host, self._archive.settings.dicom_port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server(
            (host, port), family=family, backlog=2 * MAX_OPENING, dualstack_ipv6=host == "::"
        )
        self._acceptor = threading.Thread(target=self._accept, name="listener", daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._acceptor.join(FINISH_SECONDS)
        self._socket.close()
        self._opening.clear(0)
        deadline = time.monotonic() + FINISH_SECONDS
        for limit in self._associations, self._querying:
            limit.clear(deadline - time.monotonic(), _RELEASE_SECONDS)
        self._for_queries.database.engine.dispose()

    def _accept(self) -> None:
        while not self._stopping.is_set():
            try:
                connection, (address, *_) = self._socket.accept()
                stream, address = PduStream(connection), str(parse_address(address))
                self._opening.take(stream, address)
                threading.Thread(target=self._attend, args=(stream, address), daemon=True).start()
            except (OSError, RuntimeError, MemoryError) as error:  # Out of descriptors or threads.
                if not self._stopping.wait(0.1):
                    log_failure(log, "A connection could not be taken", error)

    def _attend(self, stream: PduStream, address: str) -> None:
        caller = Caller("", address)
        try:
            encrypted = tls.greet(stream, self._tls)
            ae_title, request = acse.read_request(stream)
            caller = Caller(ae_title, address)
            if known := self._admit(stream, caller, encrypted=encrypted):
                admit_query = partial(self._admit_query, stream, known)
                association.serve(
                    self._archive, known, stream, request, self._stopping, admit_query
                )
        except HungUpError:
            pass
        except tls.HandshakeError as error:
            self._note(caller, Cause.HANDSHAKE, str(error))
        except ProtocolError as error:
            self._note(caller, Cause.PROTOCOL, str(error))
            stream.abort()
        except Exception as error:
            log_failure(log, f"The association with {caller.ae_title!r} failed", error)
            stream.abort()
        finally:
            with closing(stream.connection):
                for limit in self._opening, self._associations, self._querying:
                    limit.leave(stream)

    def _admit(self, stream: PduStream, caller: Caller, *, encrypted: bool) -> Caller | None:
        """The caller with its rights and a place, or None once it has been rejected."""
        try:
            known = identify(self._archive.database, caller.ae_title, caller.address)
        except UnavailableError as error:
            log_failure(log, "An association was refused", error)
            acse.reject(stream, acse.TRY_LATER)
            return None
        if not known:
            cause, why = Cause.UNKNOWN_CALLER, acse.UNKNOWN_CALLER
        elif known.needs_tls and not encrypted:
            cause, why = Cause.NOT_ENCRYPTED, acse.NO_REASON
        elif not self._associations.take(stream, (known.address, known.ae_title), QUEUE_SECONDS):
            cause, why = Cause.BUSY, acse.TOO_MANY
        else:
            self._opening.leave(stream)
            return known
        self._note(caller, cause)
        acse.reject(stream, why)
        return None

    def _admit_query(self, stream: PduStream, caller: Caller) -> Archive | None:
        """Move an association among those that query. The archive to ask, or None for no room."""
        if stream not in self._querying:
            holder = caller.address, caller.ae_title
            self._opening.take(stream, holder)
            self._associations.leave(stream)
            if not self._querying.take(stream, holder, QUEUE_SECONDS):
                self._note(caller, Cause.BUSY)
                return None
            self._opening.leave(stream)
        return self._for_queries

    def _note(self, caller: Caller, cause: Cause, detail: str = "") -> None:
        log.warning("Refused %r at %s: %s", caller.ae_title, caller.address, detail or cause)
        note_refusal(self._archive.database, caller, cause, detail)

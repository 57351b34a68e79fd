"""Calling a registered peer: C-ECHO, C-STORE, C-FIND, C-MOVE, C-GET and N-EVENT-REPORT.

    with connect(settings, peer, [(STUDY_ROOT_FIND, NATIVE)]) as link:
        for answer in link.find(STUDY_ROOT_FIND, identifier): ...

A peer that cannot be reached, rejects us or breaks off raises `UnavailableError`, naming it.
The objects of a C-GET go to `storing.take`.
"""

import socket
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid
from pynetdicom.presentation import build_context

from haustra.errors import InvalidInputError, UnavailableError
from haustra.pacs.peers import Peer
from haustra.settings import Settings
from haustra_dicom.objects.header import read_header
from haustra_server.dimse import sending, tls
from haustra_server.dimse.contexts import VERIFICATION
from haustra_server.dimse.protocol import acse
from haustra_server.dimse.protocol.commands import RESPONSE, Command, CommandField, ProtocolError
from haustra_server.dimse.protocol.messages import ANSWER_SECONDS, Channel, Context
from haustra_server.dimse.protocol.pdu_stream import PduStream

CONNECT_SECONDS = 10
MOVE_SECONDS = 3600
"""A peer need not report on a C-MOVE before it has sent everything."""

NATIVE = sending.NATIVE

Proposal = tuple[str, Sequence[str]]
"""A SOP class and its transfer syntaxes, best first. `sending.proposals` makes those for files."""

_PENDING = (0xFF00, 0xFF01)


@contextmanager
def connect(
    settings: Settings,
    peer: Peer,
    proposals: Iterable[Proposal],
    *,
    provide: Collection[str] = (),
    check: Callable[[], object] | None = None,
) -> Iterator["Link"]:
    """An association of at most 128 proposals, released when the block ends well.

    We take the provider's role for the classes in `provide`: a C-GET's storage classes, or
    Storage Commitment. `check` is called while we wait for the peer, and raises to abort.
    """
    contexts = [build_context(sop_class, [*syntaxes]) for sop_class, syntaxes in proposals]
    with closing(_open(settings, peer)) as connection:
        stream = PduStream(connection, check)
        try:
            try:
                channel = acse.request(stream, settings.ae_title, peer.ae_title, contexts, provide)
            except UnavailableError as error:
                raise ProtocolError(str(error)) from None
            link = Link(channel, settings)
            yield link
        except BaseException as error:
            stream.abort()
            if isinstance(error, ProtocolError):
                raise UnavailableError(f"The call to {peer.ae_title} failed: {error}") from None
            raise
        if link.is_busy:
            stream.abort()
        else:
            with suppress(ProtocolError):  # All that was asked has been answered.
                acse.release(stream)


def echo(settings: Settings, peer: Peer) -> None:
    """Return if the peer answers a C-ECHO, and raise with the reason if not."""
    with connect(settings, peer, [(VERIFICATION, [uid.ImplicitVRLittleEndian])]) as link:
        if status := link.ask(CommandField.ECHO, VERIFICATION).status:
            raise UnavailableError(f"{peer.ae_title} answered the echo with status {status:04X}")


def _open(settings: Settings, peer: Peer) -> socket.socket:
    if not peer.port:
        raise InvalidInputError(f"{peer.ae_title} has no port. Register it again with --port")
    context = tls.client_context(settings) if peer.tls else None
    try:
        connection = socket.create_connection((peer.host, peer.port), CONNECT_SECONDS)
        return context.wrap_socket(connection, server_hostname=peer.host) if context else connection
    except OSError as error:
        where = f"{peer.ae_title} at {peer.host}:{peer.port}"
        raise UnavailableError(f"{where} cannot be reached: {tls.explain(error)}") from None


class Link:
    """Each method returns the peer's last response, whose `status` and `comment` tell the outcome.

    A SOP class that the peer did not accept raises `sending.NotTakenError`.
    """

    def __init__(self, channel: Channel, settings: Settings) -> None:
        self.channel, self._settings = channel, settings
        self.is_busy = False
        """A request is unanswered, as when `find` was left early. Nothing more can be asked."""

    def offers(self, sop_class: str) -> bool:
        return any(context.sop_class == sop_class for context in self.channel.contexts.values())

    def store(self, path: Path) -> Command:
        """Send a Part 10 file without loading it."""
        instance = read_header(path).instance
        return sending.store(self.channel, self._settings, path, instance.sop_class, instance.uid)

    def find(self, model: str, identifier: Dataset) -> Iterator[Dataset]:
        """The answers. A failure raises `UnavailableError` after those that came."""
        for response in self._responses(
            self._send(CommandField.FIND, model, identifier, priority=0)
        ):
            answer = self.channel.decoded(response)
            if response.status in _PENDING:
                yield answer
            elif response.status:
                raise UnavailableError(f"The query ended with {response.outcome}")

    def move(self, model: str, identifier: Dataset, destination: str) -> Command:
        request = self._send(
            CommandField.MOVE, model, identifier, priority=0, destination=destination
        )
        return self._last(request, MOVE_SECONDS)

    def get(
        self, model: str, identifier: Dataset, take: Callable[[Channel, Command], Command]
    ) -> Command:
        """`take` reads each object and makes its response, as `storing.take` does."""
        request = self._send(CommandField.GET, model, identifier, priority=0)
        return self._last(request, MOVE_SECONDS, take)

    def ask(
        self, kind: CommandField, sop_class: str, dataset: Dataset | None = None, **elements: Any
    ) -> Command:
        """Another request, such as `CommandField.EVENT_REPORT` with its `instance` and `event`."""
        return self._last(self._send(kind, sop_class, dataset, **elements), ANSWER_SECONDS)

    def _context(self, sop_class: str) -> Context:
        for context in self.channel.contexts.values():
            if context.sop_class == sop_class:
                return context
        raise sending.NotTakenError(f"The peer does not take {uid.UID(sop_class).name}")

    def _send(
        self, kind: CommandField, sop_class: str, dataset: Dataset | None, **more: Any
    ) -> Command:
        context, number = self._context(sop_class), self.channel.next_message_id()
        request = Command(kind, context.id, bool(dataset), sop_class, message_id=number, **more)
        data = context.encode(dataset) if dataset else b""
        self.is_busy = True
        self.channel.send(request, data)
        return request

    def _last(
        self,
        request: Command,
        patience: float,
        take: Callable[[Channel, Command], Command] | None = None,
    ) -> Command:
        for response in self._responses(request, patience, take):
            self.channel.discard(response)
        return response

    def _responses(
        self,
        request: Command,
        patience: float = ANSWER_SECONDS,
        take: Callable[[Channel, Command], Command] | None = None,
    ) -> Iterator[Command]:
        while self.is_busy:
            command = self.channel.receive(patience)
            if take and command.kind == CommandField.STORE:
                self.channel.send(take(self.channel, command))
            elif command.kind == request.kind | RESPONSE and command.status is not None:
                self.is_busy = command.status in _PENDING
                yield command
            else:
                raise ProtocolError("Another message came in place of the answer")

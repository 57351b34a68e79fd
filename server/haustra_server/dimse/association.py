"""An association with a known caller: what is agreed on, and which handler gets each request."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from pynetdicom.presentation import PresentationContext

from haustra.archive import Archive
from haustra.pacs.refusal_log import Cause
from haustra_server.dimse import contexts, statuses
from haustra_server.dimse.callers import Caller, note_refusal
from haustra_server.dimse.commitment_service import on_action
from haustra_server.dimse.find_service import on_find
from haustra_server.dimse.protocol import acse
from haustra_server.dimse.protocol.commands import Command, CommandField
from haustra_server.dimse.protocol.messages import Channel, ReleasedError
from haustra_server.dimse.protocol.pdu_stream import PduStream
from haustra_server.dimse.retrieve_service import on_retrieve
from haustra_server.dimse.store_service import on_store

IDLE_SECONDS = 24 * 3600
"""Some towers hold one association open through a whole day's procedures."""


def _on_echo(_archive: Archive, _caller: Caller, channel: Channel, request: Command) -> None:
    channel.discard(request)
    channel.send(request.response(statuses.SUCCESS))


_HANDLERS: dict[CommandField, Callable[[Archive, Caller, Channel, Command], None]] = {
    CommandField.ECHO: _on_echo,
    CommandField.STORE: on_store,
    CommandField.FIND: on_find,
    CommandField.MOVE: on_retrieve,
    CommandField.GET: on_retrieve,
    CommandField.ACTION: on_action,
}
_NO_ROOM = {
    CommandField.FIND: statuses.OUT_OF_RESOURCES,
    CommandField.MOVE: statuses.CANNOT_MATCH,
    CommandField.GET: statuses.CANNOT_MATCH,
}
"""The requests that need a place among queries, and their answers if there is none."""


@dataclass(frozen=True)
class _Agreement:
    reply: bytes
    accepted: list[PresentationContext]
    longest_pdu: int
    options: dict[str, bytes]
    not_offered: str
    """If nothing but Verification is accepted, the first thing that was asked for in vain."""


def serve(
    archive: Archive,
    caller: Caller,
    stream: PduStream,
    request: bytes,
    stopping: threading.Event,
    admit_query: Callable[[], Archive | None],
) -> None:
    """`admit_query` waits for room, and gives the archive that a query or retrieval may use."""
    agreed = _agree(request, commitment=archive.settings.storage_commitment)
    if agreed.not_offered:
        note_refusal(archive.database, caller, Cause.NOT_OFFERED, agreed.not_offered)
    stream.send(agreed.reply)
    channel = Channel(stream, agreed.accepted, agreed.longest_pdu, agreed.options)
    try:
        while True:
            stream.in_request = False
            command = channel.receive(IDLE_SECONDS)
            stream.in_request = True
            if stopping.is_set():
                stream.abort()
                return
            if command.kind not in _NO_ROOM:
                _answer(archive, caller, channel, command)
            elif for_queries := admit_query():
                _answer(for_queries, caller, channel, command)
            else:
                channel.discard(command)
                comment = "Too many queries and retrievals are under way"
                channel.send(command.response(_NO_ROOM[CommandField(command.kind)], comment))
    except ReleasedError:
        acse.confirm_release(stream)


def _answer(archive: Archive, caller: Caller, channel: Channel, command: Command) -> None:
    kind = contexts.SERVICES[channel.contexts[command.context_id].sop_class]
    # Some senders use one storage class's context for another.
    of_this_service = contexts.SERVICES.get(command.sop_class or command.requested_class) == kind
    if command.kind == kind and of_this_service:
        _HANDLERS[kind](archive, caller, channel, command)
        return
    channel.discard(command)
    if not command.needs_no_answer:  # A cancel that came too late, or the reply to a report.
        comment = "The request does not fit its presentation context"
        note_refusal(archive.database, caller, Cause.REQUEST, comment)
        fits = command.kind == kind
        status = statuses.CLASS_NOT_SUPPORTED if fits else statuses.UNRECOGNISED_OPERATION
        channel.send(command.response(status, comment))


# A tower that opens an association for each image asks in the same bytes each time.
@lru_cache(32)
def _agree(data: bytes, *, commitment: bool) -> _Agreement:
    request = acse.parse_request(data)
    fetched = {sop_class for sop_class, (_, provider) in request.roles.items() if provider}
    supported = contexts.supported(request.contexts, fetched, commitment=commitment)
    options = contexts.options(request.extended)
    reply, accepted = acse.acceptance(request, supported, options)
    asked = [c for c in request.contexts if c.abstract_syntax not in (contexts.VERIFICATION, None)]
    in_vain = asked and all(c.abstract_syntax == contexts.VERIFICATION for c in accepted)
    not_offered = _in_words(asked[0]) if in_vain else ""
    return _Agreement(reply, accepted, request.longest_pdu, options, not_offered)


def _in_words(context: PresentationContext) -> str:
    assert context.abstract_syntax
    if context.abstract_syntax in contexts.STORAGE_CLASSES:
        return f"{context.abstract_syntax.name} in {context.transfer_syntax[0].name}"
    return context.abstract_syntax.name

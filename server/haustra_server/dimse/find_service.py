"""Answering a C-FIND."""

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.pacs.peers import Right
from haustra_dicom.query.find import Answers, find
from haustra_server.dimse import statuses
from haustra_server.dimse.callers import Caller, refusal
from haustra_server.dimse.protocol.commands import Command
from haustra_server.dimse.protocol.messages import Channel

_BYTES_AT_ONCE = 16 << 10
"""A cancel is looked for between two such writes."""


def on_find(archive: Archive, caller: Caller, channel: Channel, request: Command) -> None:
    context = channel.contexts[request.context_id]
    try:
        identifier = channel.decoded(request)
        caller.require(Right.QUERY)
        options = channel.options.get(context.sop_class, b"")
        answers = find(
            archive, context.sop_class, identifier, context.syntax, options, caller.issuer
        )
        audit_log.record(archive.database, caller.actor, answers.action, answers.exams, "C-FIND")
        _send(channel, request, answers)
    except Exception as error:
        channel.send(refusal(archive.database, caller, request, error, statuses.FIND))


def _send(channel: Channel, request: Command, answers: Answers) -> None:
    status = statuses.PENDING_WITH_IGNORED_KEYS if answers.ignores_keys else statuses.PENDING
    pending = channel.framed_command(request.response(status, has_data_set=True))
    waiting = bytearray()
    for answer in answers.encoded:
        if not waiting and channel.is_cancelled(request):
            channel.send(request.response(statuses.CANCELLED))
            return
        waiting += pending + channel.framed(request.context_id, answer)
        if len(waiting) >= _BYTES_AT_ONCE:
            channel.stream.send(bytes(waiting))
            waiting.clear()
    channel.stream.send(bytes(waiting) + channel.framed_command(request.response(statuses.SUCCESS)))

"""Taking the object of a C-STORE request, whether a sender brings it or a C-GET fetched it."""

from contextlib import closing

from haustra.archive import Archive
from haustra.errors import InvalidInputError
from haustra.intake import StoreOutcome
from haustra.jobs.job_queue import Priority
from haustra.pacs.peers import Right
from haustra_dicom.encoding.part10 import file_start
from haustra_dicom.objects.receive import receive
from haustra_server.dimse import statuses
from haustra_server.dimse.callers import Caller, NotAllowedError, refusal
from haustra_server.dimse.protocol.commands import Command
from haustra_server.dimse.protocol.messages import Channel


def store(
    archive: Archive,
    channel: Channel,
    request: Command,
    source: str,
    issuer: str,
    priority: Priority,
) -> StoreOutcome:
    """Stream the data set to disk, and admit it. It has been read to its end even on an error."""
    syntax = channel.contexts[request.context_id].syntax
    with closing(archive.files.spool()) as spool:
        spool.write(file_start(request.sop_class, request.instance, syntax))
        for piece in channel.data_set(request):
            spool.write(piece)
        if not request.has_data_set:
            raise InvalidInputError("The request has no data set")
        announced = request.sop_class, request.instance
        return receive(
            archive, spool, source=source, priority=priority, issuer=issuer, announced=announced
        )


def on_store(archive: Archive, caller: Caller, channel: Channel, request: Command) -> None:
    try:
        caller.require(Right.STORE)
    except NotAllowedError as error:
        channel.discard(request)
        channel.send(refusal(archive.database, caller, request, error, statuses.STORE))
    else:
        who = caller.ae_title, caller.issuer
        channel.send(take(archive, *who, Priority.LIVE, channel, request, caller.address))


def take(
    archive: Archive,
    source: str,
    issuer: str,
    priority: Priority,
    channel: Channel,
    request: Command,
    address: str = "",
) -> Command:
    """`store`, with its response. Given its first four arguments, it suits `Link.get`."""
    try:
        store(archive, channel, request, source, issuer, priority)
    except Exception as error:
        return refusal(archive.database, Caller(source, address), request, error, statuses.STORE)
    return request.response(statuses.SUCCESS)

"""Answering a C-MOVE or a C-GET (PS3.4 C.4.2 and C.4.3)."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from pydicom import DataElement, Dataset, config

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.errors import InvalidInputError, UnavailableError
from haustra.jobs.completion import refuse_crashing_frames
from haustra.logs import log_failure
from haustra.pacs.peers import Peer, Right, all_peers
from haustra.pacs.refusal_log import Cause
from haustra_dicom.objects.outgoing import outgoing_file
from haustra_dicom.query.retrieval import StoredFile, files_named
from haustra_server.dimse import sending, statuses
from haustra_server.dimse.callers import Caller, note_refusal, refusal
from haustra_server.dimse.outbound import connect
from haustra_server.dimse.protocol.acse import MAX_CONTEXTS
from haustra_server.dimse.protocol.commands import Command, CommandField, ProtocolError
from haustra_server.dimse.protocol.messages import Channel

log = logging.getLogger(__name__)


def on_retrieve(archive: Archive, caller: Caller, channel: Channel, request: Command) -> None:
    database, moving = archive.database, request.kind == CommandField.MOVE
    try:
        identifier = channel.decoded(request)
        caller.require(Right.RETRIEVE)
        destination = all_peers(database).get(request.destination) if moving else None
        if moving and not (destination and destination.port):
            note_refusal(database, caller, Cause.UNKNOWN_DESTINATION, request.destination[:16])
            comment = "The destination is not a registered peer with a port"
            channel.send(request.response(statuses.UNKNOWN_DESTINATION, comment))
            return
        model = channel.contexts[request.context_id].sop_class
        files = files_named(archive, model, identifier, caller.issuer)
        studies = (file.study_uid for file in files)
        detail = f"C-MOVE to {request.destination}" if moving else "C-GET"
        audit_log.record(database, caller.actor, audit_log.Action.RETRIEVE, studies, detail)
    except Exception as error:
        channel.send(refusal(database, caller, request, error, statuses.RETRIEVE))
    else:
        _Retrieval(archive, caller, channel, request, files).run(destination)


class _CallerLostError(Exception):
    """The caller's `ProtocolError`, carried past the code that deals with the destination's."""

    def __init__(self, error: ProtocolError) -> None:
        self.error = error


class _Retrieval:
    """`_move` and `_get` pause after each sub-operation, so that the caller hears of it."""

    def __init__(
        self,
        archive: Archive,
        caller: Caller,
        channel: Channel,
        request: Command,
        files: list[StoredFile],
    ) -> None:
        self._archive, self._caller, self._channel = archive, caller, channel
        self._request, self._files = request, files
        self._completed = self._warned = 0
        self._failed: list[str] = []
        self._reason = ""
        """Of the first failure."""

    def run(self, destination: Peer | None) -> None:
        with closing(self._move(destination) if destination else self._get()) as steps:
            for _ in steps:
                if not self._remaining:
                    continue
                if self._channel.is_cancelled(self._request):
                    break
                self._channel.send(self._response(statuses.PENDING))
        self._end()

    def _get(self) -> Generator[None, None, None]:
        for file in self._files:
            self._store(self._channel, file)
            yield

    def _move(self, destination: Peer) -> Generator[None, None, None]:
        origin = {"originator": self._caller.ae_title, "originator_id": self._request.message_id}
        settings, check = self._archive.settings, self._require_caller
        for files in _by_association(self._files):
            tried, proposals = 0, sending.proposals(map(_kind, files))
            try:
                with connect(settings, destination, proposals, check=check) as link:
                    for file in files:
                        self._store(link.channel, file, **origin)
                        tried += 1
                        try:
                            yield
                        except GeneratorExit:  # The destination is released in good order.
                            return
            except (UnavailableError, InvalidInputError) as error:
                self._fail(files[tried:], error)
            except _CallerLostError as lost:
                raise lost.error from None

    def _require_caller(self) -> None:
        """A cancel is only noted, and takes effect after the sub-operation that is under way."""
        try:
            self._channel.is_cancelled(self._request)
        except ProtocolError as error:
            raise _CallerLostError(error) from None

    def _store(self, channel: Channel, file: StoredFile, **more: Any) -> None:
        def guard() -> None:
            with self._archive.database.read() as connection:
                refuse_crashing_frames(connection, file.instance_id, range(file.frame_count + 1))

        settings, named = self._archive.settings, (file.sop_class, file.sop_instance_uid)
        try:
            with outgoing_file(self._archive, file.sha256, corrected=file.corrected) as path:
                response = sending.store(channel, settings, path, *named, guard, **more)
        except (ProtocolError, _CallerLostError):
            raise
        except Exception as error:
            self._fail([file], error)
            return
        if not response.status:
            self._completed += 1
        elif statuses.is_warning(response.status):
            self._warned += 1
        else:
            self._fail([file], UnavailableError(f"The receiver answered with {response.outcome}"))

    def _fail(self, files: list[StoredFile], error: Exception) -> None:
        self._failed += (file.sop_instance_uid for file in files)
        if not self._reason:
            log_failure(log, f"Not all that {self._caller.ae_title!r} asked for was sent", error)
            self._reason = statuses.comment(error)

    @property
    def _remaining(self) -> int:
        return len(self._files) - self._completed - self._warned - len(self._failed)

    def _end(self) -> None:
        if self._remaining:
            status = statuses.CANCELLED
        elif self._failed and not (self._completed or self._warned):
            status = statuses.NONE_SENT
        else:
            status = statuses.NOT_ALL_SENT if self._failed or self._warned else statuses.SUCCESS
        if not self._failed:
            self._channel.send(self._response(status))
            return
        note_refusal(self._archive.database, self._caller, Cause.NOT_SENT, self._reason)
        listed, keyword = Dataset(), "FailedSOPInstanceUIDList"
        listed.add(DataElement(keyword, "UI", self._failed, validation_mode=config.IGNORE))
        response = self._response(status, comment=self._reason, has_data_set=True)
        self._channel.send(response, self._channel.contexts[response.context_id].encode(listed))

    def _response(self, status: int, **more: Any) -> Command:
        more |= {"completed": self._completed, "failed": len(self._failed), "warned": self._warned}
        return self._request.response(status, remaining=self._remaining or None, **more)


def _kind(file: StoredFile) -> tuple[str, str]:
    return file.sop_class, file.transfer_syntax


def _by_association(files: list[StoredFile]) -> Iterator[list[StoredFile]]:
    """Each kind of file takes up to two presentation contexts."""
    kinds, most = [*dict.fromkeys(map(_kind, files))], MAX_CONTEXTS // 2
    for start in range(0, len(kinds), most):
        some = set(kinds[start : start + most])
        yield [file for file in files if _kind(file) in some]

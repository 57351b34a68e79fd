"""The listener, and its handlers."""

import logging
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO
from typing import cast
from weakref import WeakKeyDictionary

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.transport import ThreadedAssociationServer

from haustra.archive import Archive
from haustra.ledger import Priority
from haustra.logs import log_failure
from haustra.peers import Right
from haustra_dicom.find import find
from haustra_dicom.receive import receive
from haustra_server.dimse import contexts, overrides, statuses
from haustra_server.dimse.callers import Caller, identify

log = logging.getLogger(__name__)

MAX_ASSOCIATIONS = 64
IDLE_SECONDS = 4 * 3600
"""Some towers hold one association open through a whole list of procedures."""

# A-ASSOCIATE-RJ's result, source and reason (PS3.8 9.3.4).
_UNKNOWN_CALLER = (0x01, 0x01, 0x03)
_TRY_LATER = (0x02, 0x03, 0x01)

Responses = Iterator[tuple[int | Dataset, Dataset | None]]


class Listener:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._callers: WeakKeyDictionary[Association, Caller] = WeakKeyDictionary()

    def start(self) -> ThreadedAssociationServer:
        settings = self._archive.settings
        contexts.register_classes()
        overrides.receive_into_spools(self._archive.files)
        ae = AE(settings.ae_title)
        ae.maximum_associations = MAX_ASSOCIATIONS
        ae.maximum_pdu_size = overrides.MAX_PDU_BYTES
        ae.acse_timeout = overrides.STALL_SECONDS
        ae.network_timeout = IDLE_SECONDS
        # The real contexts are chosen for each association; pynetdicom would copy them all.
        ae.add_supported_context(contexts.VERIFICATION)
        server = ae.start_server(
            (settings.dicom_host, settings.dicom_port),
            block=False,
            evt_handlers=[
                (evt.EVT_CONN_OPEN, overrides.on_open),
                (evt.EVT_CONN_CLOSE, overrides.on_close),
                (evt.EVT_REQUESTED, self._on_request),
                (evt.EVT_C_STORE, self._on_store),
                (evt.EVT_C_FIND, self._on_find),
            ],
        )
        assert server and server.socket
        server.socket.listen(MAX_ASSOCIATIONS)
        return server

    def _on_request(self, event: Event) -> None:
        association, requestor = event.assoc, event.assoc.requestor
        assert requestor.primitive
        ae_title, rejection = requestor.primitive.calling_ae_title, _UNKNOWN_CALLER
        try:
            if caller := identify(self._archive.database, ae_title, str(requestor.address)):
                self._callers[association] = caller
                association.acceptor.supported_contexts = contexts.negotiate(
                    requestor.requested_contexts
                )
                return
            log.warning(
                "Refused %r at %s, which is no registered peer", ae_title, requestor.address
            )
        except Exception as error:  # pynetdicom would swallow it, and accept the association.
            log_failure(log, "An association was refused", error)
            rejection = _TRY_LATER
        association.acse.send_reject(*rejection)
        association.kill()

    def _on_store(self, event: Event) -> int | Dataset:
        caller, request = self._callers[event.assoc], cast(C_STORE, event.request)
        try:
            with closing(overrides.take_spool(event)) as spool:
                caller.require(Right.STORE)
                receive(
                    self._archive,
                    spool,
                    source=caller.ae_title,
                    priority=Priority.LIVE,
                    issuer=caller.issuer,
                    announced=(
                        str(request.AffectedSOPClassUID),
                        str(request.AffectedSOPInstanceUID),
                    ),
                )
        except Exception as error:
            return statuses.failure(error, statuses.STORE, f"An object from {caller.ae_title}")
        return statuses.SUCCESS

    def _on_find(self, event: Event) -> Responses:
        caller = self._callers[event.assoc]
        try:
            caller.require(Right.QUERY)
            for status, answer in self._matches(event):
                if event.is_cancelled:
                    yield statuses.CANCELLED, None
                    return
                yield status, answer
        except Exception as error:
            yield statuses.failure(error, statuses.FIND, f"A query from {caller.ae_title}"), None

    def _matches(self, event: Event) -> Responses:
        sop_class, syntax = event.context.abstract_syntax, event.context.transfer_syntax
        answers = find(self._archive, sop_class, event.identifier, syntax)
        status = statuses.PENDING_WITH_IGNORED_KEYS if answers.ignores_keys else statuses.PENDING
        order = syntax.is_implicit_VR, syntax.is_little_endian
        return ((status, read_dataset(BytesIO(data), *order)) for data in answers.encoded)

"""All that reaches past pynetdicom's public interface. `pyproject.toml` pins the range it fits."""

import logging
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

from pynetdicom import _config, dimse_messages
from pynetdicom.association import Association
from pynetdicom.dul import DULServiceProvider
from pynetdicom.events import Event

from haustra.errors import InvalidInputError
from haustra.files import FileStore, Spool

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 1 << 20
MAX_MESSAGE_BYTES = 4 << 20
"""For a command or a query. Only a C-STORE's data set, which goes to disk, may be larger."""
STALL_SECONDS = 30

_spools: WeakKeyDictionary[Association, dict[Path, Spool]] = WeakKeyDictionary()


class _SpoolFile:
    """A spool in the guise of the temporary file that pynetdicom writes a data set to."""

    def __init__(self, files: FileStore) -> None:
        spool = files.spool()
        reader = cast(DULServiceProvider, threading.current_thread())
        _spools.setdefault(reader.assoc, {})[spool.path] = spool
        self.name, self.write, self.close, self.file = (
            str(spool.path),
            spool.write,
            spool.close,
            self,
        )

    def flush(self) -> None:
        """`Spool.finish` does it, once."""


def receive_into_spools(files: FileStore) -> None:
    """Hash data sets as they arrive, beside the store, and let a full disk get its own status."""
    _config.STORE_RECV_CHUNKED_DATASET = True
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    cast(Any, dimse_messages).NamedTemporaryFile = lambda **_: _SpoolFile(files)


def take_spool(event: Event) -> Spool:
    """The data set of a C-STORE request. The caller closes it."""
    spool = _spools.get(event.assoc, {}).pop(event.dataset_path, None)
    if spool is None:
        raise InvalidInputError("The request has no data set")
    return spool


def on_open(event: Event) -> None:
    """Give a new connection a time limit, a size limit and prompt acknowledgements."""
    wrapper = cast(Any, event.assoc.dul.socket)
    connection: socket.socket = wrapper.socket
    connection.settimeout(STALL_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wrapper.recv = lambda count: _receive(event.assoc, connection, count)


def on_close(event: Event) -> None:
    """Remove what a broken transfer left, and free the slot of a connection that never spoke."""
    for spool in _spools.pop(event.assoc, {}).values():
        spool.close()
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(cast(Any, None))


def _receive(association: Association, connection: socket.socket, count: int) -> bytearray:
    message = association.dimse.message
    held = message.encoded_command_set.tell() + cast(Any, message.data_set).tell() if message else 0
    # Some senders count the maximum length without the headers inside the PDU.
    if count > MAX_PDU_BYTES + 1024 or held > MAX_MESSAGE_BYTES:
        log.warning(
            "Closed a connection from %s: a message is too long", association.requestor.address
        )
        raise ConnectionAbortedError
    data = bytearray(count)
    with memoryview(data) as view:
        filled = 0
        while filled < count:
            # A sender with Nagle's algorithm waits for our ACK, which Linux delays by 40 ms.
            with suppress(AttributeError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if not (received := connection.recv_into(view[filled:])):
                return data[:filled]
            filled += received
    return data

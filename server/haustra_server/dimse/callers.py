"""Who is calling, and what they may do."""

import logging
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from haustra.audit import audit_log
from haustra.db.engine import Database
from haustra.errors import (
    ForbiddenError,
    NotFoundError,
    NotIndexedError,
    TooLargeError,
    UnavailableError,
)
from haustra.logs import log_failure
from haustra.pacs import refusal_log
from haustra.pacs.peers import Right, all_peers
from haustra.pacs.refusal_log import Cause
from haustra_server.dimse import statuses
from haustra_server.dimse.protocol.commands import Command, CommandField, ProtocolError

log = logging.getLogger(__name__)

# One at a time, so that intake does not queue behind a flood of refusals. Its rest is only logged.
_noting = threading.Lock()


class NotAllowedError(ForbiddenError):
    def __init__(self, ae_title: str, right: Right) -> None:
        super().__init__(f"{ae_title} is not registered to {right}")
        self.right = right


@dataclass(frozen=True)
class Caller:
    ae_title: str
    address: str
    rights: frozenset[Right] = frozenset()
    issuer: str = ""
    needs_tls: bool = False
    can_be_called: bool = False
    """It is a registered peer with a port."""

    @property
    def actor(self) -> audit_log.Actor:
        return audit_log.peer(self.ae_title, self.address)

    def require(self, right: Right) -> None:
        if right not in self.rights:
            raise NotAllowedError(self.ae_title, right)


def identify(database: Database, ae_title: str, address: str) -> Caller | None:
    """A registered peer at its own address has its rights; this machine may otherwise store."""
    origin = parse_address(address)
    peer = all_peers(database).get(ae_title)
    if peer and origin in addresses_of(peer.host):
        return Caller(ae_title, address, peer.allow, peer.issuer, peer.tls, bool(peer.port))
    return Caller(ae_title, address, frozenset({Right.STORE})) if origin.is_loopback else None


def note_refusal(database: Database, caller: Caller, cause: Cause, detail: str = "") -> None:
    """For the viewer's list. The caller gets its answer even if this cannot be stored."""
    if not _noting.acquire(timeout=refusal_log.PATIENCE_SECONDS):
        return
    try:
        refusal_log.record(database, cause, caller.ae_title, caller.address, detail)
    except Exception as error:
        log_failure(log, "A refusal could not be noted", error)
    finally:
        _noting.release()


def refusal(
    database: Database,
    caller: Caller,
    request: Command,
    error: Exception,
    codes: Mapping[type[Exception], int],
) -> Command:
    """The response to a request that failed. An error that ends the association is raised again."""
    if isinstance(error, ProtocolError):
        raise error
    storing = request.kind == CommandField.STORE
    what = f"{'An object' if storing else 'A request'} from {caller.ae_title!r}"
    status, comment = statuses.explain(error, codes, what)
    if isinstance(error, NotAllowedError):
        note_refusal(database, caller, Cause.NOT_ALLOWED, error.right)
    elif storing:
        note_refused_object(database, caller, error, status)
    elif not isinstance(error, NotFoundError | NotIndexedError):  # These two are answers.
        note_refusal(database, caller, Cause.REQUEST, comment)
    return request.response(status, comment)


def note_refused_object(database: Database, caller: Caller, error: Exception, status: int) -> None:
    ours = status == statuses.OUT_OF_RESOURCES and not isinstance(error, TooLargeError)
    cause = Cause.RESOURCES if ours else Cause.OBJECT
    note_refusal(database, caller, cause, statuses.comment(error))


def parse_address(address: str) -> IPv4Address | IPv6Address:
    parsed = ip_address(address)
    return (isinstance(parsed, IPv6Address) and parsed.ipv4_mapped) or parsed


def addresses_of(host: str) -> set[IPv4Address | IPv6Address]:
    """Empty only if the name surely has none. A resolver that fails has not said so."""
    try:
        return {parse_address(str(info[4][0])) for info in socket.getaddrinfo(host, None)}
    except UnicodeError:
        return set()
    except OSError as error:
        if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
            return set()
        raise UnavailableError(f"{host} cannot be looked up at present: {error.strerror}") from None

"""Opening and ending an association. pynetdicom's public classes parse, negotiate and encode it.

Its `Association` is not used. It has timeouts, and can receive an object into a temporary file,
but in version 3.0:

- No timeout frees the thread of a caller that stops inside a PDU, and a PDU is read into memory
  at whatever length it claims.
- The temporary file is written before any handler can refuse the object, and stays behind, with
  its patient's data, if the sender breaks off. It would also have to be copied into the archive.
- It polls from two threads, reads 4 KB at a time and builds a data set for each command.
  `benchmarks/pacs.py` times such a listener beside this one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, cast

from pydicom.uid import UID
from pynetdicom import pdu, pdu_primitives
from pynetdicom.pdu_primitives import A_ASSOCIATE, SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import (
    PresentationContext,
    build_role,
    negotiate_as_acceptor,
    negotiate_as_requestor,
)

from haustra.errors import UnavailableError
from haustra_dicom.encoding.part10 import IMPLEMENTATION_CLASS
from haustra_server.dimse.protocol.commands import ProtocolError
from haustra_server.dimse.protocol.messages import Channel
from haustra_server.dimse.protocol.pdu_stream import MAX_PDU_BYTES, PDU_HEAD, Pdu, PduStream

MAX_CONTEXTS = 128
MAX_REQUEST_BYTES = 256 << 10

# A-ASSOCIATE-RJ's result, source and reason (PS3.8 9.3.4).
UNKNOWN_CALLER = (1, 1, 3)
NO_REASON = (1, 1, 1)
TRY_LATER = (2, 3, 1)
TOO_MANY = (2, 3, 2)

_APPLICATION_CONTEXT = UID("1.2.840.10008.3.1.1.1")
_VERSION_NAME = f"HAUSTRA_{version('haustra')}"[:16]

Roles = dict[UID, tuple[bool | None, bool | None]]


@dataclass(frozen=True)
class Request:
    calling: str
    called: str
    contexts: list[PresentationContext]
    roles: Roles
    """For each class that it names, whether the caller would be its user, and its provider."""
    extended: dict[UID, bytes]
    longest_pdu: int


def read_request(stream: PduStream) -> tuple[str, bytes]:
    """The calling AE title, and the PDU, which need not be parsed for a caller that is unknown."""
    kind, length = stream.next_pdu()
    if kind != Pdu.REQUEST:
        raise ProtocolError("It did not begin with an association request")
    data = _whole(stream, kind, length)
    titles = data[10:42].replace(b"\0", b" ")  # Some devices pad them as C strings.
    return titles[16:].decode("ascii", "replace").strip(), data[:10] + titles + data[42:]


def parse_request(data: bytes) -> Request:
    asked = _primitive(data, pdu.A_ASSOCIATE_RQ())
    contexts = asked.presentation_context_definition_list
    if asked.application_context_name != _APPLICATION_CONTEXT:
        raise ProtocolError("Its application context is not DICOM's")
    if len(contexts) > MAX_CONTEXTS or not all(c.transfer_syntax for c in contexts):
        raise ProtocolError("Its presentation contexts break the standard")
    extended = {
        cast(UID, item.sop_class_uid): item.service_class_application_information or b""
        for item in asked.user_information
        if isinstance(item, pdu_primitives.SOPClassExtendedNegotiation)
    }
    titles = asked.calling_ae_title.strip(), asked.called_ae_title.strip()
    return Request(*titles, contexts, _roles(asked), extended, asked.maximum_length_received or 0)


def reject(stream: PduStream, why: tuple[int, int, int]) -> None:
    answer = A_ASSOCIATE()
    answer.result, answer.result_source, answer.diagnostic = why
    stream.send(pdu.A_ASSOCIATE_RJ(answer).encode())


def acceptance(
    request: Request, supported: list[PresentationContext], extended: dict[str, bytes]
) -> tuple[bytes, list[PresentationContext]]:
    """The PDU that accepts a request, and the contexts that it agrees to."""
    results, roles = negotiate_as_acceptor(request.contexts, supported, request.roles)
    answer = _associate(request.calling, request.called, [*roles, *map(_option, extended.items())])
    answer.result, answer.result_source = 0, 1
    answer.presentation_context_definition_results_list = results
    return pdu.A_ASSOCIATE_AC(answer).encode(), [c for c in results if c.result == 0]


def request(
    stream: PduStream,
    calling: str,
    called: str,
    contexts: list[PresentationContext],
    provided: Iterable[str],
) -> Channel:
    """Ask for an association, with our side as the provider of the classes in `provided`."""
    roles = {sop_class: build_role(sop_class, scp_role=True) for sop_class in provided}
    for number, context in enumerate(contexts):
        context.context_id = 2 * number + 1
        if context.abstract_syntax in roles:
            context.scu_role, context.scp_role = False, True
    asked = _associate(calling, called, [*roles.values()])
    asked.presentation_context_definition_list = contexts
    stream.send(pdu.A_ASSOCIATE_RQ(asked).encode())

    kind, length = stream.next_pdu()
    if kind == Pdu.REJECT:
        reason = _primitive(_whole(stream, kind, length), pdu.A_ASSOCIATE_RJ()).reason_str
        raise UnavailableError(f"It rejected the association ({reason})")
    if kind != Pdu.ACCEPT:
        raise ProtocolError("It aborted the association")
    answer = _primitive(_whole(stream, kind, length), pdu.A_ASSOCIATE_AC())
    agreed = answer.presentation_context_definition_results_list
    results = negotiate_as_requestor(contexts, agreed, _roles(answer))
    accepted = (c for c in results if c.result == 0 and c.transfer_syntax)
    return Channel(stream, accepted, answer.maximum_length_received or 0)


def release(stream: PduStream) -> None:
    stream.send(pdu.A_RELEASE_RQ().encode())
    _, length = stream.next_pdu()
    stream.take(length)


def confirm_release(stream: PduStream) -> None:
    stream.send(pdu.A_RELEASE_RP().encode())


def _whole(stream: PduStream, kind: int, length: int) -> bytes:
    if length > MAX_REQUEST_BYTES:
        raise ProtocolError(f"An association's PDU is longer than {MAX_REQUEST_BYTES >> 10} KiB")
    return PDU_HEAD.pack(kind, length) + stream.take(length)


def _primitive(data: bytes, empty: Any) -> A_ASSOCIATE:
    try:
        empty.decode(data)
        return cast(A_ASSOCIATE, empty.to_primitive())
    except Exception:  # pynetdicom has no one error for this.
        raise ProtocolError("An association's PDU could not be parsed") from None


def _associate(calling: str, called: str, items: list[Any]) -> A_ASSOCIATE:
    primitive = A_ASSOCIATE()
    primitive.application_context_name = _APPLICATION_CONTEXT
    primitive.calling_ae_title, primitive.called_ae_title = calling, called
    primitive.maximum_length_received = MAX_PDU_BYTES
    primitive.implementation_class_uid = IMPLEMENTATION_CLASS
    name = pdu_primitives.ImplementationVersionNameNotification()
    name.implementation_version_name = _VERSION_NAME
    primitive.user_information = [*primitive.user_information, name, *items]
    return primitive


def _roles(primitive: A_ASSOCIATE) -> Roles:
    return {
        cast(UID, item.sop_class_uid): (item.scu_role, item.scp_role)
        for item in primitive.user_information
        if isinstance(item, SCP_SCU_RoleSelectionNegotiation)
    }


def _option(agreed: tuple[str, bytes]) -> pdu_primitives.SOPClassExtendedNegotiation:
    item = pdu_primitives.SOPClassExtendedNegotiation()
    item.sop_class_uid, item.service_class_application_information = agreed
    return item

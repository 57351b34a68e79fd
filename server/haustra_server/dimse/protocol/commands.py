"""DIMSE command sets (PS3.7 annex E). A pydicom data set would cost more than storing a frame."""

import struct
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

from haustra.errors import UnavailableError


class ProtocolError(UnavailableError):
    """The other side broke the protocol, fell silent or hung up. The association is over."""


class CommandField(IntEnum):
    STORE = 0x0001
    GET = 0x0010
    FIND = 0x0020
    MOVE = 0x0021
    ECHO = 0x0030
    EVENT_REPORT = 0x0100
    ACTION = 0x0130
    CANCEL = 0x0FFF


RESPONSE = 0x8000
_NO_DATA_SET = 0x0101
_HEAD = struct.Struct("<HHI")

# Each element's field, and the byte that pads its text; None for an unsigned short.
_ELEMENTS = {
    0x0002: ("sop_class", b"\0"),
    0x0003: ("requested_class", b"\0"),
    0x0100: ("kind", None),
    0x0110: ("message_id", None),
    0x0120: ("answers", None),
    0x0600: ("destination", b" "),
    0x0700: ("priority", None),
    0x0800: ("data_set_type", None),
    0x0900: ("status", None),
    0x0902: ("comment", b" "),
    0x1000: ("instance", b"\0"),
    0x1001: ("requested_instance", b"\0"),
    0x1002: ("event", None),
    0x1008: ("action", None),
    0x1020: ("remaining", None),
    0x1021: ("completed", None),
    0x1022: ("failed", None),
    0x1023: ("warned", None),
    0x1030: ("originator", b" "),
    0x1031: ("originator_id", None),
}


@dataclass(frozen=True)
class Command:
    """Text that is empty and numbers that are None are not sent."""

    kind: int
    context_id: int
    has_data_set: bool = False
    sop_class: str = ""
    instance: str = ""
    message_id: int | None = None
    answers: int | None = None
    """The ID of the message that is answered or cancelled."""
    priority: int | None = None
    status: int | None = None
    comment: str = ""
    destination: str = ""
    originator: str = ""
    originator_id: int | None = None
    remaining: int | None = None
    completed: int | None = None
    failed: int | None = None
    warned: int | None = None
    requested_class: str = ""
    requested_instance: str = ""
    event: int | None = None
    action: int | None = None

    @property
    def outcome(self) -> str:
        """A response's status in words. Its comment is left out, as it may name a patient."""
        return f"status {self.status:04X}"

    @property
    def needs_no_answer(self) -> bool:
        return self.kind == CommandField.CANCEL or bool(self.kind & RESPONSE)

    @property
    def data_set_type(self) -> int:
        return 1 if self.has_data_set else _NO_DATA_SET

    def response(self, status: int, comment: str = "", **others: Any) -> "Command":
        plain = Command(
            self.kind | RESPONSE,
            self.context_id,
            sop_class=self.sop_class or self.requested_class,
            instance=self.instance or self.requested_instance,
            answers=self.message_id,
            status=status,
            comment=comment.replace("\\", "/")[:64],
            action=self.action,
        )
        return replace(plain, **others) if others else plain

    def encode(self) -> bytes:
        body = b""
        for element, (name, padding) in _ELEMENTS.items():
            if (value := getattr(self, name)) is None or value == "":
                continue
            if padding:
                data = value.encode("ascii", "replace")
                data += padding * (len(data) % 2)
            else:
                data = min(value, 0xFFFF).to_bytes(2, "little")
            body += _HEAD.pack(0, element, len(data)) + data
        return _HEAD.pack(0, 0, 4) + len(body).to_bytes(4, "little") + body

    @classmethod
    def decode(cls, context_id: int, data: bytes) -> Self:
        found: dict[str, Any] = {}
        at = 0
        while at + _HEAD.size <= len(data):
            group, element, length = _HEAD.unpack_from(data, at)
            at += _HEAD.size + length
            if group == 0 and length and element in _ELEMENTS:
                (name, padding), value = _ELEMENTS[element], data[at - length : at]
                if padding:
                    found[name] = value.decode("ascii", "replace").strip("\0 ")
                else:
                    found[name] = int.from_bytes(value[:2], "little")
        if at != len(data) or not found.keys() >= {"kind", "data_set_type"}:
            raise ProtocolError("A command could not be parsed")
        has_data_set = found.pop("data_set_type") != _NO_DATA_SET
        return cls(context_id=context_id, has_data_set=has_data_set, **found)

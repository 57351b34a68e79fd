"""A caller that writes its own PDUs, so that it can stop, stall or lie at any byte."""

import socket
import struct
from io import BytesIO

from pydicom import Dataset, uid
from pynetdicom.dsutils import decode, encode

from haustra_dicom.encoding.part10 import read_syntax

ACCEPT, REJECT, DATA, RELEASED, ABORT = 2, 3, 4, 6, 7
VERIFICATION = "1.2.840.10008.1.1"
STORE = uid.VLEndoscopicImageStorage, uid.JPEGBaseline8Bit
ECHO = VERIFICATION, uid.ImplicitVRLittleEndian


def pdu(kind, content):
    return struct.pack(">BxI", kind, len(content)) + content


def _item(kind, content):
    content = content.encode() if isinstance(content, str) else content
    return struct.pack(">BxH", kind, len(content)) + content


def request(*contexts, ae=b"TOWER"):
    """The contexts, each a class and a syntax, get the IDs 1, 3, 5 and so on."""
    items = _item(0x10, "1.2.840.10008.3.1.1.1")
    for number, (sop_class, syntax) in enumerate(contexts):
        named = _item(0x30, sop_class) + _item(0x40, syntax)
        items += _item(0x20, bytes([2 * number + 1, 0, 0, 0]) + named)
    items += _item(0x50, _item(0x51, struct.pack(">I", 16384)) + _item(0x52, "2.25.1"))
    return pdu(1, b"\0\1\0\0" + b"HAUSTRA".ljust(16) + ae.ljust(16) + bytes(32) + items)


def value(data, flags, context=1):
    return pdu(DATA, struct.pack(">IBB", len(data) + 2, context, flags) + data)


def command(field, sop_class=None, data_set=True, context=1, **elements):
    said = Dataset()
    said.update({"CommandField": field, "CommandDataSetType": 1 if data_set else 0x0101})
    said.update({"AffectedSOPClassUID": sop_class, "MessageID": 1} if sop_class else {})
    said.update(elements)
    return value(encode(said, True, True), 3, context)


def without_meta(data):
    read_syntax(file := BytesIO(data))
    return file.read()


def data_set(data, context=1):
    """A Part 10 file's data set, or bare bytes, in PDUs."""
    data = without_meta(data) if data[128:132] == b"DICM" else data
    starts = range(0, len(data), 1 << 16)
    return b"".join(
        value(data[at : at + (1 << 16)], 2 * (at == starts[-1]), context) for at in starts
    )


def store(instance_uid, data, sop_class=STORE[0]):
    return command(0x0001, sop_class, AffectedSOPInstanceUID=instance_uid) + data_set(data)


class Connection:
    def __init__(self, port, *contexts, ae=b"TOWER"):
        """With contexts, it is an association."""
        self.socket = socket.create_connection(("127.0.0.1", port), 240)
        self.send, self._file = self.socket.sendall, self.socket.makefile("rb")
        if contexts:
            self.send(request(*contexts, ae=ae))
            assert self.read()[0] == ACCEPT

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def read(self):
        """The next PDU's type and content; None for the type once the connection has ended."""
        try:
            head = self._file.read(6)
        except ConnectionError:
            head = b""
        kind, length = struct.unpack(">BxI", head) if head else (None, 0)
        return kind, self._file.read(length)

    def response(self):
        """The next command. Its data set is passed over."""
        kind, content = self.read()
        assert kind == DATA
        said = decode(BytesIO(content[6:]), True, True)
        while said.CommandDataSetType != 0x0101 and not self.read()[1][5] & 2:
            pass
        return said

    def ask(self, data):
        self.send(data)
        return self.response()

    def echoes(self):
        return self.ask(command(0x0030, VERIFICATION, data_set=False)).Status == 0

"""Whatever else hangs or fails, a tower can store, or is told to try again."""

import socket
import threading
from contextlib import ExitStack, closing

import pytest
from pydicom import Dataset, uid
from pynetdicom.dsutils import encode

from harness import pdus
from harness.in_process import put, status
from harness.listening import listening, register
from harness.objects import encoded, image
from harness.pdus import ABORT, ECHO, REJECT, STORE, Connection
from harness.processes import wait_until
from haustra.pacs.peers import Peer, Right, save_peer
from haustra_server.demo import studies
from haustra_server.dimse import contexts, find_service, listener
from haustra_server.dimse.protocol import acse
from haustra_server.dimse.protocol.pdu_stream import PduStream
from haustra_server.runtime import checks

pytestmark = pytest.mark.slow

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
FIELDS = {FIND: 0x0020, MOVE: 0x0021, GET: 0x0010}


def ask(archive, sop_class):
    """A connection on which the exam has been asked for."""
    identifier = Dataset()
    identifier.update({"QueryRetrieveLevel": "STUDY", "StudyInstanceUID": image().StudyInstanceUID})
    more = {"MoveDestination": "DEST"} if sop_class == MOVE else {}
    context = sop_class, uid.ImplicitVRLittleEndian
    pacs = Connection(archive.settings.dicom_port, context, ae=b"PACS")
    pacs.send(pdus.command(FIELDS[sop_class], sop_class, Priority=0, **more))
    pacs.send(pdus.data_set(encode(identifier, True, True)))
    return pacs


def stores(archive):
    dataset = image(exam="from the tower")
    with Connection(archive.settings.dicom_port, STORE) as tower:
        return tower.ask(pdus.store(dataset.SOPInstanceUID, encoded(dataset))).Status == 0


class Destination:
    """It associates if asked to, and then says nothing."""

    def __init__(self, archive):
        self._socket, self._calls = socket.create_server(("127.0.0.1", 0)), ExitStack()
        self._socket.settimeout(60)
        register(archive, "DEST", self._socket.getsockname()[1])
        put(archive, image())

    def take_call(self, associate=True):
        stream = PduStream(self._calls.enter_context(self._socket.accept()[0]))
        request = acse.parse_request(acse.read_request(stream)[1])
        if associate:
            supported = contexts.supported(request.contexts, set(), commitment=False)
            stream.send(acse.acceptance(request, supported, {})[0])
            stream.take(stream.next_pdu()[1])
        return stream

    def close(self):
        self._calls.close()
        self._socket.close()


def test_moves_that_hang_leave_room_to_store(tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "QUEUE_SECONDS", 0)
    with listening(tmp_path) as archive, ExitStack() as stack:
        destination = stack.enter_context(closing(Destination(archive)))
        for _ in range(64):
            stack.enter_context(ask(archive, MOVE))
            destination.take_call()
        assert stores(archive)
        for sop_class, no_room in (MOVE, 0xA701), (GET, 0xA701), (FIND, 0xA700):
            assert stack.enter_context(ask(archive, sop_class)).response().Status == no_room


def test_queries_that_hang_in_the_database_leave_room_to_store(urls, tmp_path, monkeypatch):
    begun, go_on = [], threading.Event()

    def slow(archive, *_):
        begun.append(True)
        with archive.database.read():
            go_on.wait()
        raise TimeoutError

    monkeypatch.setattr(find_service, "find", slow)
    with listening(tmp_path, **urls()) as archive, ExitStack() as stack:
        stack.callback(go_on.set)
        for _ in range(64):
            stack.enter_context(ask(archive, FIND))
        wait_until(lambda: len(begun) == 64, "all queries have begun")
        assert stores(archive)


@pytest.mark.parametrize("associate", [True, False])
@pytest.mark.parametrize("goodbye", [b"", pdus.pdu(ABORT, bytes(4))], ids=["closed", "aborted"])
def test_a_move_stops_when_its_caller_has_gone(tmp_path, associate, goodbye):
    with listening(tmp_path) as archive, closing(Destination(archive)) as destination:
        with ask(archive, MOVE) as pacs:
            stream = destination.take_call(associate)
            if goodbye:
                pacs.send(goodbye)
            else:
                pacs.socket.shutdown(socket.SHUT_RDWR)
            while (head := stream.next_pdu(20))[0] == pdus.DATA:
                stream.take(head[1])
        assert head[0] == ABORT


@pytest.mark.parametrize(
    ("failure", "answer", "words"),
    [
        (socket.EAI_AGAIN, (REJECT, bytes([0, 2, 3, 1])), "Check the name server"),
        (socket.EAI_FAIL, (REJECT, bytes([0, 2, 3, 1])), "Check the name server"),
        (socket.EAI_NONAME, (REJECT, bytes([0, 1, 1, 3])), "has no address"),
    ],
)
def test_a_resolver_that_fails_is_no_final_rejection(tmp_path, monkeypatch, failure, answer, words):
    resolve, identify = socket.getaddrinfo, listener.identify

    def failing(host, *more, **options):
        if host == "tower.invalid":
            raise socket.gaierror(failure, "Failure in name resolution")
        return resolve(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", failing)
    # Only the address that the listener believes in is changed: this machine may always store.
    monkeypatch.setattr(listener, "identify", lambda db, ae, _: identify(db, ae, "192.0.2.1"))
    with listening(tmp_path) as archive, Connection(archive.settings.dicom_port) as tower:
        save_peer(archive.database, Peer("TOWER", "tower.invalid", None, frozenset({Right.STORE})))
        tower.send(pdus.request(ECHO))
        assert tower.read() == answer
        assert any(words in finding.text for finding in checks.check_peers(archive))


def test_the_demo_goes_on_however_long_a_frame_takes_to_render(tmp_path, monkeypatch):
    streams, attend = [], listener.Listener._attend

    def watched(self, stream, address):
        streams.append(stream)
        attend(self, stream, address)

    class SlowFrame(int):
        def file(self):
            """Any association that is open meanwhile has timed out."""
            for stream in streams:
                stream.cut()
            return encoded(image(number=int(self)))

    monkeypatch.setattr(listener.Listener, "_attend", watched)
    with listening(tmp_path) as archive:
        studies.send(archive.settings, map(SlowFrame, (1, 2, 3)))
        assert status(archive).instances == 3

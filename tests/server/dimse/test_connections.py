"""Connections that stall, lie or pile up, TLS, and stopping."""

import socket
import struct
import threading
from contextlib import ExitStack, suppress

import pytest
import trustme
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from harness import dcmtk, pdus
from harness.in_process import status
from harness.listening import listening, register, storescp
from harness.objects import encoded, image, saved
from harness.pdus import ABORT, ECHO, REJECT, STORE, Connection
from harness.processes import free_port, is_listening, wait_until
from haustra.errors import InvalidInputError, UnavailableError
from haustra.pacs import refusal_log
from haustra.pacs.peers import find_peer
from haustra.pacs.refusal_log import Cause
from haustra_server.cli.peers import peer
from haustra_server.dimse import listener, outbound
from haustra_server.dimse.listener import Listener
from haustra_server.dimse.protocol import pdu_stream

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder with an authority, and files of a key and certificate that it signed or did not."""
    folder, authority = tmp_path_factory.mktemp("keys"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, signer in ("haustra", authority), ("tower", authority), ("stranger", trustme.CA()):
        signer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / name)
    return folder


@pytest.fixture(scope="module")
def running(tmp_path_factory, keys):
    tls = {"dicom_tls_certificate": keys / "haustra", "dicom_tls_ca": keys / "ca.pem"}
    with listening(tmp_path_factory.mktemp("connections"), **tls) as archive:
        yield archive


@pytest.fixture
def node(running):
    refusal_log.clear(running.database)
    return running


@pytest.fixture
def port(node):
    return node.settings.dicom_port


@pytest.fixture
def another(node, monkeypatch):
    """Makes a second listener of the archive, with other limits or settings."""

    def make(**changes):
        for name in [name for name in changes if name.isupper()]:
            monkeypatch.setattr(listener, name, changes.pop(name))
        settings = node.settings.model_copy(update={"dicom_port": free_port(), **changes})
        return Listener(type(node)(settings)), settings.dicom_port

    return make


def incoming(node):
    return list((node.settings.data / "incoming").iterdir())


def noted(node, words):
    """An earlier test's connections may still be adding refusals of their own."""

    def matching():
        return [each for each in refusal_log.recent(node.database) if words in each.what]

    return wait_until(matching, f"the list says: {words}", 60)[0]


def begin_to_store(node, tower, name):
    """Send half of an object, and return the rest."""
    message = pdus.store((dataset := image(exam=name)).SOPInstanceUID, encoded(dataset))
    tower.send(message[: len(message) // 2])
    wait_until(lambda: incoming(node), "the transfer has begun")
    return message[len(message) // 2 :]


@pytest.mark.parametrize(
    ("contexts", "data", "words"),
    [
        ([], b"GET / HTTP/1.1\r\n\r\n", "not DICOM"),
        ([], struct.pack(">BxI", 1, 0xFFFF_FFF0), "longer than the limit"),
        ([], struct.pack(">BxI", 1, 1 << 19), "longer than 256 KiB"),
        ([], pdus.pdu(1, b"\1" * 100), "could not be parsed"),
        ([], pdus.value(b"", 3), "did not begin"),
        ([ECHO], struct.pack(">BxI", 4, 0xFFFF_FFF0), "longer than the limit"),
        ([ECHO], pdus.pdu(4, struct.pack(">IBB", 0xFFFF_FFF0, 1, 3)), "do not add up"),
        ([ECHO], (pdus.value(bytes(40_000), 1) * 2)[:40_024], "command is longer"),
        ([ECHO], pdus.value(b"\xff" * 20, 3), "could not be parsed"),
        ([ECHO], pdus.value(b"data", 2), "without a command"),
        ([ECHO], pdus.command(0x30, ECHO[0], False, context=9), "not agreed on"),
        ([ECHO], pdus.request(ECHO), "no place"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_pdu_ends_its_connection_with_a_reason(node, port, contexts, data, words):
    with Connection(port, *contexts) as caller:
        caller.send(data)
        assert caller.read()[0] in (ABORT, None)
    assert noted(node, words).cause is Cause.PROTOCOL


@given(st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_damage_anywhere_in_an_exchange_is_foreseen(running, at, damage):
    exchange = bytearray(pdus.request(STORE) + pdus.store("1.2", b"\x08\0\x18\0UI\4\x001.2\0"))
    exchange[at : at + len(damage)] = damage
    with pytest.MonkeyPatch.context() as patch, Connection(running.settings.dicom_port) as caller:
        patch.setattr(listener, "log_failure", lambda *failure: unforeseen.append(failure))
        unforeseen = []
        caller.send(exchange)
        with suppress(OSError):
            caller.socket.shutdown(socket.SHUT_WR)
        while caller.read()[0]:
            pass
        assert not unforeseen


def test_a_broken_transfer_leaves_no_file(node, port):
    with Connection(port, STORE) as tower:
        begin_to_store(node, tower, "broken")
    assert noted(node, "broken off").cause is Cause.PROTOCOL
    wait_until(lambda: not incoming(node), "the spool is removed", 60)


def test_silence_inside_a_message_ends_it_and_silence_between_images_does_not(
    node, port, monkeypatch
):
    with Connection(port, ECHO) as idle, Connection(port, STORE) as stalled:
        fill = pdu_stream.PduStream._fill

        def impatient(self, patience):
            """A hundred times as fast."""
            self.connection.settimeout(0.01)
            return fill(self, patience / 100)

        monkeypatch.setattr(pdu_stream.PduStream, "_fill", impatient)
        assert idle.echoes()
        stalled.send(pdus.store("1.2", bytes(100))[:-50])
        assert stalled.read()[0] == ABORT
        assert noted(node, "Nothing arrived") and not incoming(node)
        assert idle.echoes()


def test_connections_that_never_associate_lock_nobody_out(another):
    server, port = another(MAX_OPENING=4, MAX_ASSOCIATIONS=2)
    with server, Connection(port, ECHO) as idle, ExitStack() as stalled:
        for start in [b"", b"\x01\0\0", b"\x16\3\1\2\0", pdus.request(ECHO)[:40]] * 4:
            stalled.enter_context(Connection(port)).send(start)
            socket.create_connection(("127.0.0.1", port)).close()
        assert dcmtk.run("echoscu", "127.0.0.1", port).returncode == 0
        assert idle.echoes()


def test_a_hoarders_associations_give_way_before_a_towers_idle_one(another):
    server, port = another(MAX_ASSOCIATIONS=4, SILENT_SECONDS=0.02, QUEUE_SECONDS=200)
    with server, Connection(port, ECHO) as idle, ExitStack() as hoard:
        for _ in range(8):
            hoard.enter_context(Connection(port, ECHO, ae=b"HOARDER")).send(b"\4\0\0")
        with Connection(port, ECHO, ae=b"NEWCOMER") as newcomer:
            assert newcomer.echoes() and idle.echoes()


def test_when_all_places_are_in_use_a_caller_is_told_to_try_again(node, another):
    server, port = another(MAX_ASSOCIATIONS=1, SILENT_SECONDS=1000, QUEUE_SECONDS=0)
    with server, Connection(port, ECHO), Connection(port) as late:
        late.send(pdus.request(ECHO))
        assert late.read() == (REJECT, bytes([0, 2, 3, 2]))
    assert noted(node, "in use").cause is Cause.BUSY


def test_an_unknown_caller_is_rejected_and_the_list_says_how_to_let_it_in(node, port, monkeypatch):
    monkeypatch.setattr(listener, "identify", lambda *_: None)
    log = dcmtk.run("echoscu", "-aet", "NEW", "127.0.0.1", port).stdout
    assert "Calling AE Title Not Recognized" in log
    command = noted(node, "not registered").command
    assert command == "haustra peer add NEW --host 127.0.0.1 --allow store"


def test_sockets_answer_at_once_and_notice_a_machine_that_is_gone():
    with socket.socket() as connection:
        pdu_stream.PduStream(connection)
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert connection.gettimeout() == pdu_stream.STALL_SECONDS


def test_a_sender_is_acknowledged_at_once_before_each_wait_inside_a_message():
    """Or its Nagle's algorithm would hold the rest back for 40 ms."""
    calls, pieces = [], iter([pdus.pdu(4, b"data")[:6], b"data"])

    class Spy(socket.socket):
        def setsockopt(self, level, option, value):
            calls.append(option)

        def recv_into(self, buffer):
            calls.append("wait")
            piece = next(pieces)
            buffer[: len(piece)] = piece
            return len(piece)

    with Spy() as connection:
        spied = pdu_stream.PduStream(connection)
        assert spied.take(spied.next_pdu()[1]) == b"data"
    assert calls[-3:] == ["wait", socket.TCP_QUICKACK, "wait"]


def test_while_the_database_is_down_callers_are_told_to_try_again(port, monkeypatch):
    def down(*_):
        raise UnavailableError("The database is not available")

    monkeypatch.setattr(listener, "identify", down)
    with Connection(port) as tower:
        tower.send(pdus.request(ECHO))
        assert tower.read() == (REJECT, bytes([0, 2, 3, 1]))


def test_stopping_lets_a_store_in_flight_finish(node, another):
    server, port = another(FINISH_SECONDS=200, _RELEASE_SECONDS=0)
    server.__enter__()
    with Connection(port, STORE) as tower, Connection(port, ECHO) as idle:
        before, rest = status(node).instances, begin_to_store(node, tower, "in flight")
        (stopping := threading.Thread(target=server.__exit__)).start()
        assert idle.read()[0] is None
        assert not is_listening(port)
        assert tower.ask(rest).Status == 0
        stopping.join()
    assert status(node).instances == before + 1


def tls_options(keys, name=None):
    shown = ["+tls", keys / name, keys / name] if name else ["+tla"]
    return [*shown, "+cf", keys / "ca.pem"]


def echoes(port, *options):
    done = dcmtk.run("echoscu", "-v", *options, "127.0.0.1", port)
    return "Echo Response (Success)" in done.stdout


def test_an_object_is_stored_over_tls(node, port, keys, tmp_path):
    before = status(node).instances
    dcmtk.store(port, *saved(tmp_path, image(exam="tls")), options=["-xy", *tls_options(keys)])
    assert status(node).instances == before + 1


def test_a_peer_registered_with_tls_is_refused_without(node, port, keys):
    register(node, "SECURE", tls=True)
    assert not echoes(port, "-aet", "SECURE")
    assert noted(node, "called without").cause is Cause.NOT_ENCRYPTED
    assert echoes(port, "-aet", "SECURE", *tls_options(keys))


@pytest.mark.parametrize("name", ["tower", "stranger", None])
def test_client_certificates_are_checked_on_request(node, another, keys, name):
    server, port = another(dicom_tls_verify_clients=True)
    with server:
        assert echoes(port, *tls_options(keys, name)) == (name == "tower")
        assert name == "tower" or noted(node, "certificate").cause is Cause.HANDSHAKE


def test_tls_without_a_certificate_is_explained(node, another, keys):
    server, port = another(dicom_tls_certificate=None)
    with server:
        assert not echoes(port, *tls_options(keys))
    assert noted(node, "the listener has no certificate")
    with pytest.raises(InvalidInputError, match="HAUSTRA_DICOM_TLS_CERTIFICATE"):
        another(dicom_tls_certificate=keys / "missing")


@pytest.mark.parametrize("name", ["tower", "stranger"])
def test_a_peer_is_called_over_tls_only_if_its_certificate_is_good(node, keys, tmp_path, name):
    def run(*arguments):
        return CliRunner().invoke(peer, arguments, obj=node.settings, catch_exceptions=False).output

    with storescp(tmp_path, *tls_options(keys, name)) as port:
        run("add", "SCP", "--host", "127.0.0.1", "--port", str(port), "--allow", "store", "--tls")
        if name == "tower":
            assert run("echo", "SCP") == f"SCP at 127.0.0.1:{port} answers over TLS\n"
        else:
            with pytest.raises(UnavailableError, match="its certificate is not accepted"):
                run("echo", "SCP")
    with pytest.raises(UnavailableError, match=r"SCP at .* cannot be reached: Connection refused"):
        outbound.echo(node.settings, find_peer(node.database, "SCP"))

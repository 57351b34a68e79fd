"""C-STORE and the listener's guards, over real sockets."""

import resource
import socket
import struct
from pathlib import Path

import numpy as np
import psutil
import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, _config

from haustra.peers import Peer, Right, save_peer
from haustra.pictures import decode_picture
from haustra_server.dimse.callers import identify
from haustra_server.dimse.listener import MAX_ASSOCIATIONS
from tests.harness import dcmtk
from tests.harness.deployment import Deployment
from tests.harness.objects import encoded, image, multi_frame, rendered, saved
from tests.harness.processes import wait_until

MOST_BYTES = 200 << 20
JPEG, EXPLICIT = uid.JPEGBaseline8Bit, uid.ExplicitVRLittleEndian


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("listener"), max_object_bytes=MOST_BYTES) as deployment:
        yield deployment.start(worker=False)


def associate(node, *contexts, ae="TOWER"):
    client = AE(ae)
    for sop_class, syntaxes in contexts:
        client.add_requested_context(sop_class, syntaxes)
    return client.associate("127.0.0.1", node.dicom_port)


def send_bytes(node, data, tmp_path, monkeypatch, ae="TOWER"):
    """Send a file's data set without parsing it, and return the status."""
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    (path := tmp_path / "raw.dcm").write_bytes(data)
    association = associate(node, (uid.VLEndoscopicImageStorage, JPEG), ae=ae)
    status = association.send_c_store(path)
    association.release()
    return status


def incoming(node):
    return list((node.folder / "data" / "incoming").iterdir())


def test_echo_and_loopback_only(node):
    assert dcmtk.run("echoscu", "127.0.0.1", node.dicom_port).returncode == 0
    children = psutil.Process(node.server.pid).children(recursive=True)
    listening = {c.laddr for p in children for c in p.net_connections() if c.status == "LISTEN"}
    assert listening == {("127.0.0.1", node.dicom_port), ("127.0.0.1", node.http_port)}


def test_the_senders_order_of_syntaxes_wins(node):
    endoscopic, retired_ultrasound = uid.VLEndoscopicImageStorage, "1.2.840.10008.5.1.4.1.1.6"
    proposed = [
        (endoscopic, [EXPLICIT, JPEG]),
        (endoscopic, [JPEG, EXPLICIT]),
        (endoscopic, ["1.2.3.4", uid.HTJ2K]),
        (uid.VideoEndoscopicImageStorage, [uid.MPEG4HP41]),
        (retired_ultrasound, [uid.ImplicitVRLittleEndian]),
        ("1.2.840.10008.5.1.4.31", [EXPLICIT]),
    ]
    association = associate(node, *proposed)
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    assert accepted == [EXPLICIT, JPEG, uid.HTJ2K, uid.MPEG4HP41, uid.ImplicitVRLittleEndian]


@pytest.mark.parametrize(
    ("letter", "syntax"),
    [
        ("i", uid.ImplicitVRLittleEndian),
        ("e", EXPLICIT),
        ("b", uid.ExplicitVRBigEndian),
        ("d", uid.DeflatedExplicitVRLittleEndian),
    ],
)
def test_each_native_syntax_is_stored_as_sent(node, tmp_path, letter, syntax):
    [path] = saved(tmp_path, dataset := multi_frame([rendered(0)], letter))
    dcmtk.run("dcmconv", f"+t{letter}", path, converted := tmp_path / "converted.dcm")
    dcmtk.store(node.dicom_port, converted, options=[f"-x{letter}"])
    instance = f"/instances/{dataset.SOPInstanceUID}"
    assert node.get(instance).json()["transfer_syntax_uid"] == syntax
    assert np.array_equal(
        decode_picture(node.get(f"{instance}/frames/1/image.png").content), rendered(0)
    )


def test_statuses_say_why_an_object_was_not_stored(node, tmp_path, monkeypatch):
    good, before = encoded(dataset := image(exam="statuses")), node.status()["instances"]
    start = good.index(b"\x08\x00\x05\x00")
    instance_uid = dataset.SOPInstanceUID.encode()
    other_uid = good[:start] + good[start:].replace(instance_uid, instance_uid[:-3] + b"000")
    node.add_peer("READER", "query")
    cases = [
        (good[:start] + b"\xfe" * 500, "TOWER", 0xC000),
        (other_uid, "TOWER", 0xA900),
        (good + bytes(MOST_BYTES), "TOWER", 0xA700),
        (good, "READER", 0x0124),
    ]
    for data, ae, expected in cases:
        status = send_bytes(node, data, tmp_path, monkeypatch, ae)
        assert (status.Status, bool(status.ErrorComment)) == (expected, True)
    assert node.status()["instances"] == before
    assert not incoming(node)


def test_a_disk_that_takes_no_more_is_out_of_resources(node, tmp_path, monkeypatch):
    [listener] = node.listening_on(node.dicom_port)
    data = encoded(image(exam="full"))
    listener.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    try:
        assert send_bytes(node, data, tmp_path, monkeypatch).Status == 0xA700
    finally:
        listener.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert send_bytes(node, data, tmp_path, monkeypatch).Status == 0


def test_a_large_object_streams_to_disk(node, tmp_path):
    [listener] = node.listening_on(node.dicom_port)
    dataset = multi_frame([rendered(0)] * 1600, "large")
    [path] = saved(tmp_path, dataset)

    def peak():
        status = Path(f"/proc/{listener.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    before = peak()
    dcmtk.store(node.dicom_port, path)
    assert peak() - before < path.stat().st_size / 3
    sha256 = node.get(f"/instances/{dataset.SOPInstanceUID}").json()["sha256"]
    assert dcmread(node.archive.files.path(sha256)).PixelData == dataset.PixelData


def test_a_broken_transfer_leaves_no_file(node):
    association = associate(node, (uid.VLEndoscopicImageStorage, JPEG))
    connection = association.dul.socket

    def send_the_command_and_hang_up(data):
        connection.send = lambda _: None
        connection.socket.sendall(data)
        wait_until(lambda: incoming(node), "the transfer has begun")
        connection.socket.shutdown(socket.SHUT_RDWR)

    connection.send = send_the_command_and_hang_up
    assert not association.send_c_store(image(exam="broken"))
    wait_until(lambda: not incoming(node), "the spool is removed", 20)


def test_connections_that_say_nothing_hold_no_slot(node):
    for _ in range(MAX_ASSOCIATIONS + 5):
        socket.create_connection(("127.0.0.1", node.dicom_port)).close()
    wait_until(
        lambda: dcmtk.run("echoscu", "127.0.0.1", node.dicom_port).returncode == 0, "echo", 20
    )


def test_a_huge_pdu_is_refused_unread(node):
    with socket.create_connection(("127.0.0.1", node.dicom_port), timeout=20) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 0xFFFFFFF0))
        assert connection.recv(1) == b""


def test_files_are_private(node):
    node.store(image(exam="private"))
    modes = {path.stat().st_mode & 0o077 for path in (node.folder / "data").rglob("*")}
    assert modes == {0}


def test_another_machine_must_be_a_registered_peer_at_its_own_address(archive):
    """No packet is sent: the addresses are only compared."""
    rights = frozenset({Right.STORE, Right.QUERY})
    save_peer(archive.database, Peer("TOWER", "192.0.2.7", None, rights, "NORTH"))
    assert identify(archive.database, "TOWER", "::ffff:192.0.2.7").issuer == "NORTH"
    assert identify(archive.database, "TOWER", "192.0.2.8") is None
    assert identify(archive.database, "OTHER", "192.0.2.7") is None
    assert identify(archive.database, "TOWER", "127.0.0.1").rights == {Right.STORE}

"""What the listener takes in, and what it tells a sender that it turns away."""

import hashlib
import shutil

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from harness import dcmtk, pdus, web
from harness.in_process import status
from harness.listening import associate, listening, register
from harness.objects import encoded, image, multi_frame, rendered, saved
from harness.pdus import Connection
from haustra import file_store
from haustra.accounts import Role
from haustra.catalog import lookup
from haustra.pacs import refusal_log
from haustra.pacs.peers import Peer, Right, save_peer
from haustra.pacs.refusal_log import Cause
from haustra_dicom.pixels.frames import read_frames
from haustra_server.dimse.callers import identify

pytestmark = pytest.mark.slow

MOST_BYTES = 8 << 20
JPEG, EXPLICIT = uid.JPEGBaseline8Bit, uid.ExplicitVRLittleEndian


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with listening(tmp_path_factory.mktemp("listener"), max_object_bytes=MOST_BYTES) as archive:
        yield archive


@pytest.fixture
def port(node):
    refusal_log.clear(node.database)
    return node.settings.dicom_port


def stored(node, dataset):
    with node.database.read() as connection:
        return node.files.path(lookup.find_instance(connection, dataset.SOPInstanceUID).sha256)


def all_files(node):
    return {path for path in node.settings.data.glob("*/**/*") if path.is_file()}


def send(port, dataset, data=None, ae=b"TOWER"):
    sop_class = dataset.SOPClassUID
    with Connection(port, (sop_class, dataset.file_meta.TransferSyntaxUID), ae=ae) as tower:
        return tower.ask(pdus.store(dataset.SOPInstanceUID, data or encoded(dataset), sop_class))


def test_the_senders_order_of_syntaxes_wins(port):
    endoscopic, retired_ultrasound = uid.VLEndoscopicImageStorage, "1.2.840.10008.5.1.4.1.1.6"
    proposed = [
        (endoscopic, [EXPLICIT, JPEG]),
        (endoscopic, [JPEG, EXPLICIT]),
        (endoscopic, ["1.2.3.4", uid.HTJ2K]),
        (uid.VideoEndoscopicImageStorage, [uid.MPEG4HP41]),
        (retired_ultrasound, [uid.ImplicitVRLittleEndian]),
        ("1.2.840.10008.5.1.4.31", [EXPLICIT]),
    ]
    association = associate(port, *proposed)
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
def test_each_native_syntax_is_stored_as_sent(node, port, tmp_path, letter, syntax):
    [path] = saved(tmp_path, dataset := multi_frame([rendered(0)], letter))
    dcmtk.run("dcmconv", f"+t{letter}", path, converted := tmp_path / "converted.dcm")
    dcmtk.store(port, converted, options=[f"-x{letter}"])
    assert dcmread(stored(node, dataset)).file_meta.TransferSyntaxUID == syntax
    assert np.array_equal(next(read_frames(stored(node, dataset), [1])), rendered(0))


@pytest.mark.parametrize(
    ("sop_class", "modality", "indexed"),
    [
        (uid.VLEndoscopicImageStorage, "ES", True),
        (uid.VLPhotographicImageStorage, "XC", True),
        (uid.SecondaryCaptureImageStorage, "OT", True),
        (uid.EncapsulatedPDFStorage, "DOC", False),
        (uid.UltrasoundImageStorage, "US", False),
        (uid.XRayRadiofluoroscopicImageStorage, "RF", False),
    ],
)
def test_all_that_a_unit_sends_is_stored_and_only_endoscopy_is_indexed(
    node, port, tmp_path, sop_class, modality, indexed
):
    before = status(node)
    dcmtk.store(
        port, *saved(tmp_path, image(0, modality, SOPClassUID=sop_class, Modality=modality))
    )
    after = status(node)
    assert (after.instances - before.instances, after.pending - before.pending) == (1, indexed)


@pytest.mark.parametrize("syntax", [uid.MPEG2MPHL, uid.MPEG4HP41, uid.MPEG4HP41F, uid.HEVCMP51])
@pytest.mark.parametrize("fragments", [1, 300])
def test_video_is_kept_byte_for_byte_in_one_fragment_or_many(node, port, syntax, fragments):
    video = image(0, f"{syntax} {fragments}", SOPClassUID=uid.VideoEndoscopicImageStorage)
    video.file_meta.TransferSyntaxUID = syntax
    video.PixelData = encapsulate([bytes(range(256)) * 1200], fragments, has_bot=False)
    assert send(port, video).Status == 0
    assert dcmread(stored(node, video)).PixelData == video.PixelData


def test_dcmtk_can_send_h264(node, port, tmp_path):
    video = image(0, "H.264", SOPClassUID=uid.VideoEndoscopicImageStorage)
    video.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    dcmtk.store(port, *saved(tmp_path, video), options=["-xn"])
    assert dcmread(stored(node, video)).file_meta.TransferSyntaxUID == uid.MPEG4HP41


def test_a_retry_of_everything_with_an_association_for_each_image_adds_nothing(node, port):
    exam, before = [image(0, "retried", number) for number in range(3)], status(node)
    assert [send(port, each).Status for each in [*exam[:2], *exam, *exam]] == [0] * 8
    after = status(node)
    assert (after.instances - before.instances, after.conflicts) == (3, before.conflicts)


def test_an_ae_title_that_is_padded_with_zeros_is_known(node, port):
    register(node, "PADDED", allow=[Right.QUERY])
    assert send(port, image(), ae=b"PADDED".ljust(16, b"\0")).Status == 0x0124


def test_each_refused_object_gets_a_status_and_a_line_in_the_list(node, port):
    good, before = encoded(dataset := image(exam="statuses")), all_files(node)
    instance_uid = dataset.SOPInstanceUID.encode()
    register(node, "READER", allow=[Right.QUERY])
    cases = [
        (b"\xfe" * 500, b"TOWER", 0xC000, "cut short"),
        (good[:-100], b"CUT", 0xC000, "cut short"),
        (good.replace(instance_uid, instance_uid[:-3] + b"000"), b"TOWER", 0xA900, "differ"),
        (good + bytes(MOST_BYTES), b"TOWER", 0xA700, "larger than the limit"),
        (good, b"READER", 0x0124, "to store"),
    ]
    for data, ae, expected, words in cases:
        response = send(port, dataset, data, ae)
        assert response.Status == expected and words in response.ErrorComment
        latest = refusal_log.recent(node.database)[0]
        assert (latest.ae_title, latest.address) == (ae.decode(), "127.0.0.1")
        assert words in latest.what
    assert latest.command == "haustra peer add READER --host 127.0.0.1 --allow store,query"
    assert all_files(node) == before


def test_a_path_in_place_of_a_uid_names_no_file(node, port):
    before = all_files(node)
    assert send(port, image(SOPInstanceUID="../../x")).Status == 0xA900
    assert all_files(node) == before
    assert not list(node.settings.data.parent.parent.rglob("x*"))


def test_a_request_that_does_not_fit_its_context_leaves_the_association_usable(port):
    with Connection(port, pdus.ECHO) as tower:
        assert tower.ask(pdus.store("1.2", encoded(image()))).Status == 0x0211
        assert tower.ask(pdus.command(0x0030, "1.2.3", data_set=False)).Status == 0x0122
        tower.send(pdus.command(0x0FFF, data_set=False, MessageIDBeingRespondedTo=1))
        assert tower.echoes()


@pytest.mark.parametrize("total", [10 << 30, 1 << 40])
@pytest.mark.parametrize("spare", [0, 2 << 20])
def test_the_disks_reserve_is_kept_and_intake_recovers(node, port, monkeypatch, total, spare):
    """With room to spare, the reserve is reached in the middle of the object."""
    reserve, incoming = min(1 << 30, total // 20), node.settings.data / "incoming"
    usage = shutil.disk_usage(incoming)._replace(total=total)

    def disk_usage(_):
        taken = sum(path.stat().st_size for path in incoming.iterdir())
        assert taken <= spare
        return usage._replace(free=reserve + spare - taken)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    dataset, before = multi_frame([rendered(0)] * 40, f"full {total} {spare}"), all_files(node)
    response = send(port, dataset)
    assert (response.Status, all_files(node)) == (0xA700, before)
    assert refusal_log.recent(node.database)[0].cause is Cause.RESOURCES
    spare = 6 << 20
    assert send(port, dataset).Status == 0


def test_a_row_that_cannot_be_written_is_no_success_and_leaves_no_file(node, port):
    before, trigger = all_files(node), "TRIGGER broken BEFORE INSERT ON jobs"
    with node.database.write() as connection:
        connection.exec_driver_sql(f"CREATE {trigger} BEGIN SELECT missing(); END")
    response = send(port, image(exam="no row"))
    with node.database.write() as connection:
        connection.exec_driver_sql("DROP TRIGGER broken")
    assert (response.Status, all_files(node)) == (0xA700, before)


def test_a_query_past_the_limit_is_refused_and_the_association_goes_on(port):
    find = "1.2.840.10008.5.1.4.1.2.2.1"
    with Connection(port, pdus.ECHO, (find, EXPLICIT), ae=b"PACS") as pacs:
        asked = pdus.command(0x0020, find, context=3) + pdus.data_set(bytes(5 << 20), context=3)
        response = pacs.ask(asked)
        assert (response.Status, "4 MiB" in response.ErrorComment) == (0xA700, True)
        assert pacs.echoes()


def test_success_follows_the_syncs_of_the_file_and_its_folder(node, port, monkeypatch):
    synced, fsync = [], file_store.os.fsync

    def note(descriptor):
        synced.append(file_store.os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(file_store.os, "fsync", note)
    dataset = image(exam="synced")
    assert send(port, dataset).Status == 0
    path = stored(node, dataset)
    assert (synced[0], synced[-1]) == (path.stat().st_ino, path.parent.stat().st_ino)
    assert path.stem == hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_page_of_refusals_is_in_plain_words_and_only_an_admin_clears_it(node, port):
    worklist = "1.2.840.10008.5.1.4.31", EXPLICIT
    for _ in range(2):
        with Connection(port, worklist, pdus.ECHO, ae=b"<b>TOWER"):
            pass
    refusal_log.record(node.database, Cause.UNKNOWN_CALLER, "A; rm x", "192.0.2.7")
    client = web.app_with(node).test_client()
    admin, clinician, researcher = (
        web.bearer(node, role) for role in (Role.ADMIN, Role.CLINICIAN, Role.RESEARCHER)
    )
    page = client.get("/refusals", headers=clinician).text
    assert "does not offer: Modality Worklist Information Model - FIND." in page
    assert "&lt;b&gt;TOWER" in page and "2 times" in page and "Clear the list" not in page
    assert "haustra peer add &#39;A; rm x&#39; --host 192.0.2.7 --allow store" in page
    assert client.get("/refusals", headers=researcher).status_code == 403
    assert client.post("/refusals/clear", headers=clinician).status_code == 403
    assert client.post("/refusals/clear", headers=admin).status_code == 303
    assert "Nothing has been refused" in client.get("/refusals", headers=admin).text


def test_the_list_of_refusals_is_bounded(archive, monkeypatch):
    monkeypatch.setattr(refusal_log, "MOST_KEPT", 3)
    for number in range(5):
        refusal_log.record(archive.database, Cause.BUSY, f"T{number}", "192.0.2.7")
    assert [each.ae_title for each in refusal_log.recent(archive.database)] == ["T4", "T3", "T2"]


def test_another_machine_must_be_a_registered_peer_at_its_own_address(archive):
    """No packet is sent: the addresses are only compared."""
    rights = frozenset({Right.STORE, Right.QUERY})
    save_peer(archive.database, Peer("TOWER", "192.0.2.7", None, rights, "NORTH"))
    assert identify(archive.database, "TOWER", "::ffff:192.0.2.7").issuer == "NORTH"
    assert identify(archive.database, "TOWER", "192.0.2.8") is None
    assert identify(archive.database, "OTHER", "192.0.2.7") is None
    assert identify(archive.database, "TOWER", "127.0.0.1").rights == {Right.STORE}

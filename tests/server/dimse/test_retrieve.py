"""C-MOVE, C-GET and cancelling, with DCMTK on the other side."""

import re
import struct
import tracemalloc

import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pynetdicom.dsutils import encode

from harness import dcmtk, pdus, web
from harness.in_process import put
from harness.listening import listening, received, register, storescp
from harness.objects import encoded, image, multi_frame, rendered, saved
from harness.pdus import Connection
from harness.processes import free_port
from haustra.audit.audit_log import Action
from haustra.db.schema import instances, jobs, patients
from haustra.pacs import refusal_log
from haustra.pacs.peers import Right
from haustra_dicom.encoding.part10 import file_start
from haustra_dicom.pixels.frames import read_frames
from haustra_dicom.pixels.transcoding import uncompressed
from haustra_server.dimse.contexts import STORAGE_CLASSES

pytestmark = pytest.mark.slow

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with listening(tmp_path_factory.mktemp("retrieve")) as archive:
        yield archive


@pytest.fixture(scope="module")
def exam(node):
    """Two JPEG stills, an uncompressed clip and a video."""
    known = {"PatientID": "7A", "PatientName": "Müller^Ann"}
    video = image(0, "exam", 4, SOPClassUID=uid.VideoEndoscopicImageStorage, **known)
    video.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    video.PixelData = encapsulate([bytes(range(256)) * 2000])
    stills = [image(0, "exam", number, **known) for number in (1, 2)]
    objects = [*stills, multi_frame([rendered(0)] * 3, number=3, **known), video]
    for each in objects:
        put(node, each)
    return objects


def retrieve(node, program, *options, keys, level="STUDY", model="-S", ae="PACS"):
    """Each response's status and counts, and the client's log."""
    keys = [part for key in (f"QueryRetrieveLevel={level}", *keys) for part in ("-k", key)]
    where = "127.0.0.1", node.settings.dicom_port
    log = dcmtk.run(program, "-d", model, "-aet", ae, *options, *keys, *where).stdout
    counts = "".join(
        rf"D: {name} Suboperations +: (\w+)\n"
        for name in ("Remaining", "Completed", "Failed", "Warning")
    )
    found = re.findall(counts + r".*\nD: DIMSE Status +: 0x(\w+)", log)
    return [(status.upper(), "/".join(counts)) for *counts, status in found], log


def of(dataset):
    return [f"StudyInstanceUID={dataset.StudyInstanceUID}"]


def move(node, folder, keys, *receiver, **options):
    with storescp(folder, *receiver) as port:
        register(node, "DEST", port, [Right.STORE])
        return retrieve(node, "movescu", "-aem", "DEST", keys=keys, **options)


@pytest.mark.parametrize("patient_root", [False, True])
def test_a_move_sends_each_object_as_it_was_stored_and_counts(node, exam, tmp_path, patient_root):
    keys, model = of(exam[0]), {}
    if patient_root:
        keys, model = ["PatientID=7A"], {"level": "PATIENT", "model": "-P"}
    responses, _ = move(node, tmp_path, keys, "+xa", "--max-pdu", "4096", **model)
    assert responses == [
        *(("FF00", f"{4 - done}/{done}/0/0") for done in (1, 2, 3)),
        ("0000", "none/4/0/0"),
    ]
    got = received(tmp_path)
    for sent in exam:
        assert got[sent.SOPInstanceUID] == dcmread(*saved(tmp_path / "sent", sent))
        syntaxes = {each.file_meta.TransferSyntaxUID for each in (sent, got[sent.SOPInstanceUID])}
        assert len(syntaxes) == 1
    events = web.events(node, action=Action.RETRIEVE)
    assert ("PACS", "C-MOVE to DEST", "127.0.0.1") in {
        (e.actor, e.detail, e.address) for e in events
    }


@pytest.mark.parametrize("receiver", ["+x=", "+xi"])
def test_a_receiver_without_compression_gets_true_colours_and_no_video(
    node, exam, tmp_path, receiver
):
    responses, log = move(node, tmp_path, of(exam[0]), receiver)
    assert responses[-1] == ("B000", "none/3/1/0")
    assert f"(0008,0058) UI [{exam[3].SOPInstanceUID}]" in log
    assert "does not take" in refusal_log.recent(node.database)[0].what
    still = received(tmp_path)[exam[0].SOPInstanceUID]
    assert (still.PhotometricInterpretation, still.LossyImageCompression) == ("RGB", "01")
    assert still.PatientName == "Müller^Ann"
    [original] = saved(tmp_path / "sent", exam[0])
    assert np.array_equal(still.pixel_array, next(read_frames(original, [1])))


def test_a_frame_that_killed_workers_is_not_decoded_for_a_receiver(node, tmp_path):
    put(node, still := image(0, "deadly", PatientID="8B"))
    with node.database.write() as connection:
        own = jobs.c.instance_id == instances.c.id, instances.c.uid == still.SOPInstanceUID
        connection.execute(jobs.update().where(*own).values(deadly="[[1, 1]]"))
    responses, _ = move(node, tmp_path, of(still), "+x=")
    assert responses[-1] == ("A702", "none/0/1/0")
    assert "crashes the decoder" in refusal_log.recent(node.database)[0].what


def test_an_uncompressed_object_is_never_made_lossy(node, exam, tmp_path):
    """The client's first choice for each class is baseline JPEG."""
    options = "+xy", "+B", "-od", tmp_path
    responses, _ = retrieve(node, "getscu", *options, keys=of(exam[0]))
    assert responses[-1] == ("B000", "none/2/2/0")
    got = received(tmp_path)
    assert [got[each.SOPInstanceUID].PixelData for each in exam[:2]] == [exam[0].PixelData] * 2


def test_a_get_of_listed_images_arrives_on_the_same_association(node, exam, tmp_path):
    listed = "\\".join(each.SOPInstanceUID for each in exam[1:3])
    keys = [f"SOPInstanceUID={listed}"]
    responses, _ = retrieve(node, "getscu", "+B", "-od", tmp_path, keys=keys, level="IMAGE")
    assert responses == [("FF00", "1/1/0/0"), ("0000", "none/2/0/0")]
    assert received(tmp_path)[exam[2].SOPInstanceUID].PixelData == exam[2].PixelData


def test_a_corrected_patient_leaves_with_the_corrected_name(node, tmp_path):
    put(node, sent := image(0, "corrected", PatientID="8B", PatientName="Wrong^Ann"))
    with node.database.write() as connection:
        hers = patients.update().filter_by(identifier="8B")
        connection.execute(hers.values(name="Right^Ann", corrected=True))
    move(node, tmp_path, of(sent), "+xa")
    got = received(tmp_path)[sent.SOPInstanceUID]
    assert (got.PatientName, got.PixelData) == ("Right^Ann", sent.PixelData)


def query(field, sop_class, **keys):
    identifier = Dataset()
    identifier.update(keys)
    more = {"MoveDestination": "DEST"} if sop_class == MOVE else {}
    asked = pdus.command(field, sop_class, Priority=0, **more)
    return asked + pdus.data_set(encode(identifier, True, True))


CANCEL = pdus.command(0x0FFF, data_set=False, MessageIDBeingRespondedTo=1)


def asking(node, sop_class, *others):
    context = sop_class, uid.ImplicitVRLittleEndian
    return Connection(node.settings.dicom_port, context, *others, ae=b"PACS")


def test_a_get_without_role_selection_fails_and_sends_nothing(node, exam):
    study = {"QueryRetrieveLevel": "STUDY", "StudyInstanceUID": exam[0].StudyInstanceUID}
    with asking(node, GET, pdus.STORE) as pacs:
        pacs.send(query(0x0010, GET, **study))
        assert [pacs.response().Status for _ in exam] == [0xFF00] * 3 + [0xA702]


def test_a_cancel_ends_a_move_or_a_find_and_the_association_goes_on(node, exam, tmp_path):
    """The cancel is sent with the request, so that it is there in time."""
    study = {"QueryRetrieveLevel": "STUDY", "StudyInstanceUID": exam[0].StudyInstanceUID}
    with storescp(tmp_path, "+xa") as port, asking(node, MOVE) as pacs:
        register(node, "DEST", port)
        last = pacs.ask(query(0x0021, MOVE, **study) + CANCEL)
        done, left = last.NumberOfCompletedSuboperations, last.NumberOfRemainingSuboperations
        assert (last.Status, done, left, len(received(tmp_path))) == (0xFE00, 1, 3, 1)
    with asking(node, FIND) as pacs:
        assert pacs.ask(query(0x0020, FIND, **study) + CANCEL).Status == 0xFE00
        assert pacs.ask(query(0x0020, FIND, **study)).Status == 0xFF00
        assert pacs.response().Status == 0
    assert [event.detail for event in web.events(node, action=Action.QUERY)] == ["C-FIND"]


def test_retrievals_that_are_refused_say_why(node, exam):
    register(node, "READER", allow=[Right.QUERY])
    register(node, "OFF", free_port())
    for destination, ae, keys, status, words in [
        ("NOBODY", "PACS", of(exam[0]), "A801", "sent to NOBODY, which is not a peer"),
        ("READER", "PACS", of(exam[0]), "A801", "sent to READER, which is not a peer with a port"),
        ("OFF", "READER", of(exam[0]), "0124", "asked to retrieve"),
        ("OFF", "PACS", ["StudyInstanceUID"], "A900", "must have a value"),
        ("OFF", "PACS", of(exam[0]), "A702", "cannot be reached"),
    ]:
        responses, _ = retrieve(node, "movescu", "-aem", destination, keys=keys, ae=ae)
        assert [each for each, _ in responses] == [status]
        assert words in refusal_log.recent(node.database)[0].what


def test_a_move_of_nothing_succeeds_without_a_call(node):
    register(node, "OFF", free_port())
    responses, _ = retrieve(node, "movescu", "-aem", "OFF", keys=["StudyInstanceUID=1.2"])
    assert responses == [("0000", "none/0/0/0")]


def test_a_destination_that_breaks_off_fails_the_rest(node, exam, tmp_path):
    responses, _ = move(node, tmp_path, of(exam[0]), "+xa", "--abort-after")
    assert responses[-1] == ("A702", "none/0/4/0")


def test_a_large_object_is_received_and_sent_on_as_a_stream(node, tmp_path):
    video = image(0, "large", SOPClassUID=uid.VideoEndoscopicImageStorage, PixelData=None)
    video.file_meta.TransferSyntaxUID = syntax = uid.MPEG4HP41
    start = struct.pack("<HH4sIHHI", 0x7FE0, 0x10, b"OB", 0xFFFF_FFFF, 0xFFFE, 0xE000, 0)
    start += struct.pack("<HHI", 0xFFFE, 0xE000, 64 << 20)
    named, piece = {"AffectedSOPInstanceUID": video.SOPInstanceUID}, pdus.value(bytes(1 << 20), 0)
    tracemalloc.start()
    try:
        with Connection(node.settings.dicom_port, (video.SOPClassUID, syntax)) as tower:
            tower.send(pdus.command(0x0001, video.SOPClassUID, **named))
            tower.send(pdus.value(pdus.without_meta(encoded(video)) + start, 0))
            for _ in range(64):
                tower.send(piece)
            assert tower.ask(pdus.value(struct.pack("<HHI", 0xFFFE, 0xE0DD, 0), 2)).Status == 0
        responses, _ = move(node, tmp_path, of(video), "+xa", "--ignore")
        assert responses == [("0000", "none/1/0/0")]
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_more_kinds_of_object_than_one_association_can_carry(node, tmp_path):
    dataset = image(rendered(0)[:16, :16], "kinds")
    for number, sop_class in enumerate(sorted(STORAGE_CLASSES)[:70]):
        dataset.SOPClassUID, dataset.SOPInstanceUID = sop_class, f"2.25.9{number}"
        put(node, dataset)
    responses, _ = move(node, tmp_path, of(dataset), "+xa", "--promiscuous", "--ignore")
    assert responses[-1] == ("0000", "none/70/0/0")


@pytest.mark.parametrize(
    "conversion",
    [
        ["dcmconv", "+ti"],
        ["dcmconv", "+tb"],
        ["dcmconv", "+td"],
        ["dcmcjpeg", "+e1"],
        ["dcmcjpls"],
        ["dcmcrle"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("implicit", [False, True])
def test_uncompressing_restores_every_value(tmp_path, conversion, implicit):
    dataset = multi_frame([rendered(0)[:9, :9]], PatientName="Müller^Ann", Modality="RF")
    deep = np.random.default_rng(0).integers(-2000, 2000, (3, 9, 9), np.int16)
    del dataset.PixelData
    dataset.set_pixel_data(deep, "MONOCHROME2", 16)
    item = Dataset()
    item.update({"CodeMeaning": "Ösophagus", "SelectorFDValue": [0.5, 2.0], "Rows": 258})
    dataset.update({"ProcedureCodeSequence": [item], "ICCProfile": bytes(range(250)) * 8})
    dataset.add_new("SmallestImagePixelValue", "SS", -2000)
    [path], packed, plain = saved(tmp_path, dataset), tmp_path / "packed", tmp_path / "plain"
    assert dcmtk.run(*conversion, path, packed).returncode == 0
    syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    with plain.open("wb") as file:
        file.write(file_start(dataset.SOPClassUID, dataset.SOPInstanceUID, syntax))
        file.writelines(uncompressed(packed, implicit=implicit))
    restored = dcmread(plain)
    assert {each.tag: restored[each.tag].value for each in dcmread(path)} == {
        each.tag: each.value for each in dcmread(path)
    }
    assert dcmtk.run("dcmdump", "-q", plain).returncode == 0

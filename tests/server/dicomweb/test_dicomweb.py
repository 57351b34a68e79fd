"""DICOMweb, asked by dicomweb-client and by Orthanc. `test_find` has the matching."""

import json
import tracemalloc
from contextlib import closing
from io import BytesIO
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from harness import catalogue, dcmtk, videos, web
from harness.dicomweb import DICOM, OCTETS, PLAIN, address, parts, serve
from harness.in_process import status
from harness.objects import encoded, image, multi_frame, saved
from harness.orthanc import Orthanc
from haustra.accounts import Role
from haustra.audit.audit_log import Action
from haustra.db.schema import instances, jobs, patients
from haustra.pacs import refusal_log
from haustra_dicom.encoding.part10 import file_start
from haustra_dicom.pixels.frames import read_frames
from haustra_dicom.pixels.transcoding import uncompressed
from haustra_server.dicomweb import media

pytestmark = pytest.mark.slow

FRAMES = np.random.default_rng(1).integers(0, 256, (3, 21, 33, 3), np.uint8)
FIRST = "1.2.1", "1.2.1.1", "1.2.1.1.1"


@pytest.fixture(scope="module")
def pacs(urls, tmp_path_factory):
    """Holds the catalogue's exams, and nothing else."""
    for service in serve(tmp_path_factory.mktemp("catalogue"), **urls()):
        service.stored = service.client.store_instances(catalogue.datasets())
        yield service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("dicomweb"), max_object_bytes=80 << 20)


def test_what_is_stored_is_found_and_comes_back(pacs):
    sent = {dataset.SOPInstanceUID: dataset for dataset in catalogue.datasets()}
    named = pacs.stored.ReferencedSOPSequence
    assert [item.ReferencedSOPInstanceUID for item in named] == [*sent]
    assert named[0].RetrieveURL == pacs.url + address(FIRST)
    assert status(pacs.archive).pending == len(sent)

    [study] = pacs.client.search_for_studies(search_filters={"AccessionNumber": "a"})
    assert Dataset.from_json(study).ModalitiesInStudy == ["ES", "OT"]
    assert len(pacs.client.search_for_series("1.2.1")) == 2
    assert len(pacs.client.search_for_instances("1.2.1", "1.2.1.2")) == 2
    back = pacs.client.retrieve_study("1.2.1")
    assert len(back) == 3 and all(each == sent[each.SOPInstanceUID] for each in back)
    assert len(pacs.client.retrieve_series("1.2.1", "1.2.1.2")) == 2
    assert pacs.client.retrieve_instance(*FIRST) == back[0]
    assert dcmread(BytesIO(pacs.ask(address(FIRST), DICOM).data)) == back[0]

    events = {(e.action, e.detail): e.exam_count for e in web.events(pacs.archive)}
    assert events[Action.IMPORT, "STOW-RS"] == 7
    assert events[Action.QUERY, "QIDO-RS"] == events[Action.RETRIEVE, "WADO-RS"] == 1


def test_paging_fields_and_warnings(pacs):
    everything = pacs.client.search_for_studies()
    assert pacs.client.search_for_studies(limit=3, get_remaining=True) == everything
    page = pacs.ask("/studies?limit=2&offset=1&fuzzymatching=true&Occupation=x")
    assert page.json == json.loads(
        json.dumps(everything[1:3]).replace(pacs.url, "http://localhost/dicom-web")
    )
    more, fuzzy, ignored = page.headers.getlist("Warning")
    assert more.endswith("dicom-web: There are 4 additional results that can be requested")
    assert "fuzzymatching" in fuzzy and ignored.endswith("not matched: Occupation")
    assert "Warning" not in pacs.ask("/studies?limit=7").headers
    assert pacs.ask("/studies?offset=7").status_code == 204

    assert "00081030" not in everything[1]
    for fields in "StudyDescription", "00081030,00100010", "all":
        [study] = pacs.ask(f"/studies?00080050=b&includefield={fields}").json
        assert study["00081030"] == {"vr": "LO", "Value": ["Colonoscopy"]}


def test_a_long_answer_comes_in_pieces(pacs, monkeypatch):
    whole = pacs.ask("/instances")
    monkeypatch.setattr(media, "_PIECE", 2000)
    in_pieces = pacs.ask("/instances")
    assert in_pieces.data == whole.data and "Content-Length" not in in_pieces.headers


def test_metadata_in_json_and_xml(pacs):
    [sent] = [each for each in catalogue.datasets() if each.AccessionNumber == "g"]
    [described] = pacs.client.retrieve_study_metadata(sent.StudyInstanceUID)
    [jpeg] = pacs.client.retrieve_bulkdata(described.pop("7FE00010")["BulkDataURI"])
    assert [jpeg] == [*generate_frames(sent.PixelData, number_of_frames=1)]
    assert described.pop("00083002")["Value"] == [uid.JPEGBaseline8Bit]
    del sent.PixelData
    assert Dataset.from_json(described) == sent

    for path in "/studies?AccessionNumber=g", "/studies/1.2.7/metadata":
        [(kind, xml)] = parts(pacs.ask(path, f'multipart/related; type="{DICOM}+xml"'))
        name = fromstring(xml).find("*[@keyword='PatientName']//{*}Ideographic/{*}FamilyName")
        assert (kind, name.text) == (f"{DICOM}+xml", "試験")


@pytest.mark.parametrize(
    ("path", "accept", "expected"),
    [
        ("/studies?PatientNmae=x", "*/*", 400),
        ("/studies?limit=-1", "*/*", 400),
        ("/studies?PatientID=a&00100020=b", "*/*", 400),
        ("/studies?ProcedureCodeSequence=a&ProcedureCodeSequence.CodeValue=b", "*/*", 400),
        ("/studies?PatientID=%00", "*/*", 400),
        ("/studies", "text/html", 406),
        ("/studies/9.9", "*/*", 404),
        ("/studies/*", "*/*", 404),
        ("/studies/1.2.2/series/1.2.1.1", "*/*", 404),
        ("/studies/1.2.1", DICOM, 406),
        ("/studies/1.2.1", f"multipart/related; type={DICOM}; transfer-syntax={uid.JPEG2000}", 406),
        (address(FIRST, "/frames/2"), "*/*", 404),
        (address(FIRST, "/frames/0"), "*/*", 404),
        (address(FIRST, "/frames/1,x"), "*/*", 400),
        (address(FIRST, "/frames/1"), "multipart/related; type=image/jp2", 406),
        (address(FIRST, "/bulk/00100010"), "*/*", 404),
        (address(FIRST, "/rendered"), "video/mp4", 406),
        (address(FIRST, "/rendered?quality=0"), "*/*", 400),
        (address(FIRST, "/rendered?viewport=5"), "*/*", 400),
        (address(FIRST, "/rendered?viewport=9,9,500,0"), "*/*", 400),
        (address(FIRST, "/rendered?viewport=99999,99999"), "*/*", 413),
    ],
)
def test_a_bad_request_is_told_its_cause(pacs, path, accept, expected):
    answer = pacs.ask(path, accept)
    assert (answer.status_code, bool(answer.json["detail"])) == (expected, True)


def test_every_route_is_closed_to_strangers_and_researchers(service):
    client, researcher = service.app.test_client(), web.bearer(service.archive, Role.RESEARCHER)
    asked = [(m, path) for _, m, path in web.routes(service.app) if path.startswith("/dicom-web")]
    assert len(asked) > 20
    for method, path in asked:
        assert client.open(path, method=method).status_code == 401
        assert client.open(path, method=method, headers=researcher).status_code == 403


@pytest.mark.parametrize(
    "converter", ["dcmconv +ti", "dcmconv +tb", "dcmconv +td", "dcmcrle", "dcmcjpeg", "dcmcjpls"]
)
def test_a_lossless_object_comes_in_explicit_little_endian(service, tmp_path, converter):
    sent = multi_frame([*FRAMES], converter, SOPInstanceUID=uid.generate_uid(), PatientName="Prüf")
    sent.ProcedureCodeSequence = catalogue.EXAMS["b"]["ProcedureCodeSequence"]
    sent.add_new("RecommendedDisplayFrameRateInFloat", "FL", 2.5)
    sent.add_new("ICCProfile", "OB", bytes(range(256)) * 8)
    sent.add_new("ImageComments", "LT", "long" * 400)
    [plain] = saved(tmp_path, sent)
    assert dcmtk.run(*converter.split(), plain, tmp_path / "other").returncode == 0
    uids, original = service.put((tmp_path / "other").read_bytes()), dcmread(plain)

    back = service.client.retrieve_instance(*uids, media_types=(DICOM,))
    assert back.file_meta.TransferSyntaxUID == PLAIN
    assert [each.keyword for each in original if back[each.tag].value != each.value] == []
    as_stored = service.client.retrieve_instance(*uids).file_meta.TransferSyntaxUID
    assert (as_stored == PLAIN) == converter.endswith(("+ti", "+tb"))

    frames = service.client.retrieve_instance_frames(*uids, [3, 2], media_types=(OCTETS,))
    assert frames == [FRAMES[2].tobytes(), FRAMES[1].tobytes()]
    described = service.client.retrieve_instance_metadata(*uids)
    assert described["00204000"]["Value"] == [sent.ImageComments]
    for tag, value in ("00282000", sent.ICCProfile), ("7FE00010", FRAMES.tobytes()):
        [bulk] = service.client.retrieve_bulkdata(described[tag]["BulkDataURI"], (OCTETS,))
        assert bulk[: len(value)] == value


def test_real_files_keep_their_pixels_when_uncompressed(test_data, tmp_path):
    small = [path for path in (test_data / "dicom").glob("*.dcm") if path.stat().st_size < 300_000]
    assert len(small) > 30
    for path in small:
        converted = tmp_path / path.name
        converted.write_bytes(b"".join([file_start("1.2", "1.3", PLAIN), *uncompressed(path)]))
        numbers = range(1, dcmread(converted).get("NumberOfFrames", 1) + 1)
        frames = [[*read_frames(each, numbers)] for each in (path, converted)]
        assert np.array_equal(*frames), path.name


def test_a_lossy_object_stays_as_it_is_unless_that_is_refused(service):
    uids = service.put(sent := image(0, "lossy"))
    [jpeg] = generate_frames(sent.PixelData, number_of_frames=1)
    back = service.client.retrieve_instance(*uids, media_types=((DICOM, PLAIN),))
    assert (back.PhotometricInterpretation, back.LossyImageCompression) == ("RGB", "01")
    assert np.abs(back.pixel_array - np.asarray(Image.open(BytesIO(jpeg)), int)).max() <= 2

    stored = f"transfer-syntax={uid.JPEGBaseline8Bit}"
    for accept, expected in [
        ("*/*", (f"image/jpeg; {stored}", jpeg)),
        (f"multipart/related; type={OCTETS}; transfer-syntax=*", (f"{OCTETS}; {stored}", jpeg)),
    ]:
        assert parts(service.ask(address(uids, "/frames/1"), accept)) == [expected]
    accept = f'multipart/related; type="image/jpeg"; q=0.5, multipart/related; type="{OCTETS}"'
    [(content_type, _)] = parts(service.ask(address(uids, "/frames/1"), accept))
    assert content_type == f"{OCTETS}; transfer-syntax={PLAIN}"


def test_a_video_comes_as_its_stream(service):
    sent = image(0, "video", SOPClassUID=uid.VideoEndoscopicImageStorage, NumberOfFrames=50)
    sent.file_meta.TransferSyntaxUID = uid.MPEG4HP41F
    sent.PixelData = encapsulate([stream := bytes(range(250)) * 8], 3, has_bot=False)
    uids = service.put(sent)
    answer = service.ask(address(uids, "/bulk/7FE00010?accept=video/mp4"))
    assert (answer.mimetype, answer.data) == ("video/mp4", stream)
    assert service.client.retrieve_study(uids[0]) == [sent]
    assert service.ask(address(uids), f"{DICOM}; transfer-syntax={PLAIN}").status_code == 406
    assert service.ask(address(uids, "/frames/1")).status_code == 406


def test_a_video_is_rendered_under_its_true_frame_numbers(service):
    uids = service.put(videos.video(videos.counting(), 50, exam="counting", fragment=3000))
    shown = parts(service.ask(address(uids, "/frames/50,1,14,13/rendered"), "image/png"))
    numbers = [videos.number_on(np.array(Image.open(BytesIO(png)))) for _, png in shown]
    assert numbers == [50, 1, 14, 13]
    assert service.ask(address(uids[:1], "/thumbnail")).mimetype == "image/jpeg"


def test_a_frame_that_killed_workers_is_not_decoded(service):
    uids = service.put(image(0, "deadly"))
    with service.archive.database.write() as connection:
        own = jobs.c.instance_id == instances.c.id, instances.c.uid == uids[2]
        connection.execute(jobs.update().where(*own).values(deadly="[[1, 1]]"))
    for path, accept in [
        ("/rendered", "*/*"),
        ("/thumbnail", "*/*"),
        ("/frames/1", OCTETS),
        ("/bulk/7FE00010", OCTETS),
        ("", f"{DICOM}; transfer-syntax={PLAIN}"),
    ]:
        assert "crashes the decoder" in service.ask(address(uids, path), accept).json["detail"]
    assert service.ask(address(uids, "/frames/1")).status_code == 200


def test_rendered_pictures(service):
    uids = service.put(multi_frame([*FRAMES], "rendered"))

    def picture(path, accept="image/png"):
        return Image.open(BytesIO(service.ask(path, accept).data))

    png = service.client.retrieve_instance_frames_rendered(*uids, [2], ("image/png",))
    assert np.array_equal(Image.open(BytesIO(png)), FRAMES[1])
    assert Image.open(BytesIO(service.client.retrieve_instance_rendered(*uids))).format == "JPEG"
    assert picture(address(uids, "/rendered?viewport=66,500"), "image/gif").size == (66, 42)
    mirrored = picture(address(uids, "/rendered?viewport=10,5,3,2,-10,5"))
    assert np.array_equal(mirrored, FRAMES[0, 2:7, 12:2:-1])
    assert picture(address(uids[:1], "/thumbnail?viewport=11,11")).size == (11, 7)
    several = parts(service.ask(address(uids, "/frames/3,1/rendered"), "image/png"))
    assert np.array_equal([Image.open(BytesIO(data)) for _, data in several], FRAMES[[2, 0]])
    assert "window" in service.ask(address(uids, "/rendered?window=1,2,linear")).headers["Warning"]


@pytest.mark.parametrize("length", [9, 5001])
def test_a_report_is_rendered_as_its_pdf(service, length):
    pdf, absent = (
        b"%PDF" + bytes([1]) * (length - 4),
        dict.fromkeys(["PixelData", "Rows", "Columns"]),
    )
    report = image(0, f"report {length}", SOPClassUID=uid.EncapsulatedPDFStorage, **absent)
    report.file_meta.TransferSyntaxUID = PLAIN
    report.update({"EncapsulatedDocument": pdf + b"\0", "EncapsulatedDocumentLength": length})
    uids = service.put(report)
    assert service.client.retrieve_instance_rendered(*uids, ("application/pdf",)) == pdf
    assert service.ask(address(uids, "/thumbnail")).status_code == 406


def test_values_that_break_the_standard_leave_the_metadata_readable(service):
    sent = image(0, "odd", SliceThickness="1.5", ImageType=["A", "", "C"])
    sent.add_new("RecommendedDisplayFrameRateInFloat", "FL", float("nan"))
    uids = service.put(encoded(sent).replace(b"DS\4\x001.5 ", b"DS\4\x001,5 "))
    [described] = json.loads(
        service.ask(address(uids, "/metadata")).data, parse_constant=pytest.fail
    )
    assert (described["00180050"], described["00089459"]) == ({"vr": "DS"}, {"vr": "FL"})
    assert described["00080008"]["Value"] == ["A", None, "C"]


def test_a_corrected_patient_shows_everywhere(service):
    dataset = multi_frame([*FRAMES], "corrected", PatientID="WRONG")
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    uids = service.put(dataset)
    right = {"identifier": "RIGHT", "name": "Пример", "corrected": True}
    with service.archive.database.write() as connection:
        connection.execute(patients.update().filter_by(identifier="WRONG").values(right))
    [found] = service.client.search_for_studies(search_filters={"StudyInstanceUID": uids[0]})
    described = service.client.retrieve_instance_metadata(*uids)
    del described["7FE00010"]
    for each in (
        *map(Dataset.from_json, [found, described]),
        service.client.retrieve_instance(*uids),
    ):
        assert (each.PatientID, each.PatientName) == ("RIGHT", "Пример")


def test_a_uid_of_two_patients_needs_the_patient(service):
    for patient in "P 1", "P 2":
        uids = service.put(image(0, "shared", PatientID=patient))
    answer = service.ask(address(uids))
    assert (answer.status_code, "PatientID" in answer.json["detail"]) == (409, True)
    [described] = service.ask(address(uids, "/metadata?PatientID=P%202")).json
    assert described["00100020"]["Value"] == ["P 2"]
    assert described["7FE00010"]["BulkDataURI"].endswith("/bulk/7FE00010?PatientID=P%202")


def test_each_object_of_a_store_gets_its_own_verdict(service):
    good, elsewhere = image(0, "verdicts", PatientID="Secret"), image(0, "another")
    private = image(0, "verdicts", 2, SOPClassUID="1.2.3.4")
    bodies = [*map(encoded, [good, elsewhere, private]), b"no DICOM", encoded(good)[:-100]]
    path = f"/studies/{good.StudyInstanceUID}"
    answer = service.stow(*bodies, path=f"{path}?IssuerOfPatientID=NORTH")
    report = Dataset.from_json(answer.json)
    assert answer.status_code == 202 and report.RetrieveURL.endswith(path)
    assert [e.ReferencedSOPInstanceUID for e in report.ReferencedSOPSequence] == [
        good.SOPInstanceUID
    ]
    assert [(e.ReferencedSOPInstanceUID, e.FailureReason) for e in report.FailedSOPSequence] == [
        (elsewhere.SOPInstanceUID, 0xA900),
        (private.SOPInstanceUID, 0x0122),
    ]
    assert [each.FailureReason for each in report.OtherFailuresSequence] == [0xC000] * 2
    assert len(service.ask("/instances?PatientID=Secret&IssuerOfPatientID=NORTH").json) == 1
    said = " ".join(each.what for each in refusal_log.recent(service.archive.database))
    assert "another study" in said and "Part 10" in said and "Secret" not in said

    for some, expected in [(bodies[:1], 200), (bodies[1:3], 409), (bodies[3:], 400), ([], 400)]:
        assert service.stow(*some, path=path).status_code == expected
    other = service.stow(encoded(image(1, "verdicts", SOPInstanceUID=good.SOPInstanceUID)))
    assert other.status_code == 200 and "Both are kept" in other.headers["Warning"]
    assert service.ask("/studies", method="POST", json=[]).status_code == 415


def test_a_body_that_breaks_off_leaves_only_its_whole_objects(service):
    whole, cut = (encoded(image(0, "broken", number)) for number in (1, 2))
    assert service.stow(whole, cut, end=b"").status_code == 202
    length = {"CONTENT_LENGTH": str(len(cut) + 8), "wsgi.input_terminated": True}
    single = {"method": "POST", "data": cut, "content_type": DICOM, "environ_overrides": length}
    assert service.ask("/studies", **single).status_code == 400
    study = dcmread(BytesIO(whole)).StudyInstanceUID
    assert len(service.ask(f"/studies/{study}/instances").json) == 1
    assert not [*(service.archive.settings.data / "incoming").iterdir()]


def test_a_large_object_is_streamed_both_ways(service, tmp_path):
    large = multi_frame([np.zeros((1000, 1000, 3), np.uint8)] * 24, "large")
    large.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    [file], uids = saved(tmp_path, large), (large.StudyInstanceUID, large.SeriesInstanceUID)
    instance = address([*uids, large.SOPInstanceUID])
    with file.open("rb") as body:
        tracemalloc.start()
        try:
            sent = service.ask("/studies", method="POST", input_stream=body, content_type=DICOM)
            paths = instance, f"{instance}/bulk/7FE00010", f"{instance}/metadata"
            sizes = [sum(map(len, service.ask(path).iter_encoded())) for path in paths]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert sent.status_code == 200 and min(sizes[:2]) > 72e6 and peak < 16e6


def test_an_object_over_the_limit_is_refused(tmp_path):
    for small in serve(tmp_path, max_object_bytes=1000):
        answer = small.stow(encoded(image()))
        assert answer.status_code == 413 and "limit of 1000 bytes" in answer.headers["Warning"]


def test_orthanc_stores_searches_and_retrieves(service, tmp_path):
    server = {"Url": f"{service.url}/", "HttpHeaders": service.token}
    options = {"dicomweb": True, "DicomWeb": {"Servers": {"haustra": server}}}
    sent = image(0, "from Orthanc", PatientID="O1")
    with closing(Orthanc(tmp_path, **options)) as orthanc:

        def ask(action, **request):
            return orthanc.ask("POST", f"/dicom-web/servers/haustra/{action}", json=request).json()

        study = orthanc.put(encoded(sent))["ParentStudy"]
        ask("stow", Resources=[study])
        orthanc.ask("DELETE", f"/studies/{study}")
        [found] = ask("get", Uri="/studies", Arguments={"PatientID": "O1"})
        ask("retrieve", Resources=[{"Study": found["0020000D"]["Value"][0]}])
        [instance] = orthanc.ask("GET", "/instances").json()
        assert dcmread(BytesIO(orthanc.ask("GET", f"/instances/{instance}/file").content)) == sent

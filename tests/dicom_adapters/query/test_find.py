"""C-FIND and QIDO-RS on one archive: asked by DCMTK, and compared with Orthanc's answers."""

import http.client
import json
import re
from contextlib import closing
from urllib.parse import quote

import pytest
from pydicom import Dataset, config, uid
from pynetdicom.pdu_primitives import SOPClassExtendedNegotiation

from harness import ROOT, catalogue, dcmtk, web
from harness.in_process import put
from harness.listening import associate, listening, register
from harness.objects import encoded, image
from harness.orthanc import Orthanc
from haustra.audit.audit_log import Action
from haustra.pacs.peers import Right
from haustra_dicom.query.keys import KEYS
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/reference/queries.md").read_text()
STUDY_ROOT = "1.2.840.10008.5.1.4.1.2.2.1"
ALL, REFUSED = "abcdefg", "!"
# Keys, and the accession numbers that they find.
CASES = {
    "PatientName=": ALL,
    "PatientName=*": ALL,
    "PatientName=test*": "abde",
    "PatientName=TEST^ALPHA": "ae",
    "PatientName=*?eta": "b",
    "PatientName=пример*": "c",
    "PatientName=PRÜF*": "f",
    "PatientName=prufung*": "",
    "PatientName=Shiken*": "g",
    "PatientName=test^*": "abde",
    "PatientName=Test^Alpha^^": "ae",
    "PatientName=Shiken^Rei": "g",
    "PatientName=試験^例": "g",
    "PatientName=Prüfung^Stra?e": "f",
    "PatientID=A-1": "ae",
    "PatientID=A_1": "b",
    "PatientID=A_*": "b",
    "PatientID=?%*": "c",
    "PatientID=A?1": "abde",
    "PatientID=a-1": "",
    "PatientID=nobody": "",
    "PatientSex=F": "ae",
    "PatientBirthDate=-19700101": ALL,
    "StudyDate=20240301": "b",
    "StudyDate=20240301-": "bce",
    "StudyDate=20240101-20240301": "ab",
    "StudyDate=-20240301": "abdfg",
    "StudyDate=*": ALL,
    "StudyDate=20240301-20240101": REFUSED,
    "StudyDate=2024*": REFUSED,
    "StudyTime=093000": "a",
    "StudyTime=0930": "a",
    "StudyTime=09-13": "a",
    "StudyTime=090000-": "ab",
    "StudyDate=20240105-20240302&StudyTime=0900-1000": "a",
    "StudyInstanceUID=1.2.1\\1.2.3": "ac",
    "StudyInstanceUID=*": ALL,
    "StudyDescription=Colon*": "b",
    "StudyDescription=colon*": "",
    'StudyDescription=""': "acdefg",
    "ModalitiesInStudy=OT": "ad",
    "ModalitiesInStudy=OT\\US": "ad",
    "Modality=OT": "ad",
    f"SOPClassesInStudy={uid.SecondaryCaptureImageStorage}": "a",
    "ProcedureCodeSequence.CodeValue=2": "b",
    "Occupation=Smith": ALL,
}
OVER_QIDO = CASES | {"StudyDate=20240105-20240302&StudyTime=0900-1000": "abe"}


@pytest.fixture(scope="module")
def pacs(urls, tmp_path_factory):
    with listening(tmp_path_factory.mktemp("find"), **urls()) as archive:
        for dataset in catalogue.datasets():
            put(archive, dataset)
        yield archive


@pytest.fixture(scope="module")
def qido(pacs):
    client, token = create_app(pacs).test_client(), web.bearer(pacs)
    return lambda path: client.get(f"/dicom-web{path}", headers=token)


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    folder, quick = tmp_path_factory.mktemp("orthanc"), {"TCP_NODELAY": "1"}
    with closing(Orthanc(folder, dicomweb=True, environment=quick)) as peer:
        for dataset in catalogue.datasets():
            peer.put(encoded(dataset))
        yield peer


def find(archive, *arguments, **options):
    return dcmtk.find(archive.settings.dicom_port, *arguments, **options)


def identifier(case, charset="ISO_IR 192"):
    keys = Dataset()
    keys.update({"QueryRetrieveLevel": "STUDY", "AccessionNumber": ""})
    if charset:
        keys.SpecificCharacterSet = charset
    with config.disable_value_validation():
        for path, value in (key.split("=") for key in case.split("&")):
            holder, (*sequence, keyword) = keys, path.split(".")
            if sequence:
                setattr(keys, sequence[0], [holder := Dataset()])
            setattr(holder, keyword, value)
    return keys


def by_findscu(port, folder):
    """What each case finds, all asked on one association."""
    files = [folder / f"{number}.dcm" for number in range(len(CASES))]
    for file, case in zip(files, CASES, strict=True):
        identifier(case).save_as(file, implicit_vr=True)
    log = dcmtk.run("findscu", "-v", "-S", "-aet", "PACS", "127.0.0.1", port, *files).stdout
    answers = [
        "".join(sorted(re.findall(r"\(0008,0050\) SH \[(\w)", part)))
        if "Final Find Response (Success)" in part
        else REFUSED
        for part in log.split("Sending Find Request")[1:]
    ]
    return dict(zip(CASES, answers, strict=True))


def accessions(status, body):
    if status >= 400:
        return REFUSED
    return "".join(sorted(each["00080050"]["Value"][0] for each in json.loads(body or "[]")))


def of_orthanc(orthanc, path):
    """Its plugin does not undo percent-encoding, so the address goes as written."""
    with closing(http.client.HTTPConnection("127.0.0.1", orthanc.http_port)) as connection:
        connection.request("GET", f"/dicom-web{path}")
        return (answer := connection.getresponse()).status, answer.read()


def test_each_kind_of_matching_over_c_find(pacs, tmp_path):
    assert by_findscu(pacs.settings.dicom_port, tmp_path) == CASES


def test_each_kind_of_matching_over_qido(qido):
    def found(case):
        answer = qido("/studies?" + quote(case.replace("\\", ","), safe="=&"))
        return accessions(answer.status_code, answer.data)

    assert {case: found(case) for case in CASES} == OVER_QIDO


def test_orthanc_matches_alike_except_where_the_page_says_why_not(orthanc, tmp_path):
    theirs = by_findscu(orthanc.dicom_port, tmp_path)
    differing = {case for case in CASES if theirs[case] != CASES[case]}
    for case in filter(str.isascii, CASES):
        if (
            accessions(*of_orthanc(orthanc, "/studies?" + case.replace("\\", ",")))
            != OVER_QIDO[case]
        ):
            differing.add(case)
    table = PAGE.partition("## Where Orthanc differs")[2].partition("\n## ")[0]
    assert differing == {*re.findall(r"`([\w.]+=[^`]*)`", table)}


@pytest.mark.parametrize(
    ("model", "level", "keys"),
    [
        ("-P", "PATIENT", "PatientID PatientName PatientBirthDate PatientSex"),
        (
            "-P",
            "PATIENT",
            "PatientID NumberOfPatientRelatedStudies NumberOfPatientRelatedInstances",
        ),
        ("-P", "STUDY", "PatientID=A-1 StudyInstanceUID AccessionNumber PatientName"),
        ("-S", "STUDY", "StudyInstanceUID StudyDate StudyTime StudyDescription ModalitiesInStudy"),
        (
            "-S",
            "STUDY",
            "StudyInstanceUID NumberOfStudyRelatedSeries NumberOfStudyRelatedInstances",
        ),
        ("-S", "SERIES", "StudyInstanceUID=1.2.1 SeriesNumber NumberOfSeriesRelatedInstances"),
        ("-S", "IMAGE", "StudyInstanceUID=1.2.1 SeriesInstanceUID=1.2.1.2 InstanceNumber Rows"),
    ],
)
def test_orthanc_returns_the_same_values(pacs, orthanc, model, level, keys):
    def values(port):
        answers, _ = dcmtk.find(port, level, *keys.split(), model=model)
        names = [key.partition("=")[0] for key in keys.split()]
        return sorted([str(answer.get(name) or "") for name in names] for answer in answers)

    assert values(pacs.settings.dicom_port) == values(orthanc.dicom_port) != []


@pytest.mark.parametrize("path", ["/studies", "/series", "/instances", "/studies/1.2.1/series"])
def test_orthanc_returns_the_same_values_over_qido(qido, orthanc, path):
    def by_uid(answers):
        return {each["00081190"]["Value"][0].partition("/dicom-web")[2]: each for each in answers}

    ours, theirs = by_uid(qido(path).json), by_uid(json.loads(of_orthanc(orthanc, path)[1]))
    assert ours.keys() == theirs.keys()
    for name, answer in ours.items():
        shared = answer.keys() & theirs[name].keys() - {"00081190"}
        assert len(shared) >= 5
        assert {tag: answer[tag] for tag in shared} == {tag: theirs[name][tag] for tag in shared}


def test_the_page_lists_every_key():
    assert [keyword for keyword in KEYS if f"`{keyword}`" not in PAGE] == []


@pytest.mark.parametrize(
    ("charset", "key", "name", "answered_in"),
    [
        ("ISO_IR 144", "пример*", "Пример^Гамма", "ISO_IR 144"),
        ("ISO_IR 100", "PRÜFUNG^*", "Prüfung^Straße", "ISO_IR 100"),
        (["", "ISO 2022 IR 87"], "試験^例", "Shiken^Rei=試験^例", ["", "ISO 2022 IR 87"]),
        # The name fits neither set, and must not come back as question marks.
        ("ISO_IR 100", "??????^?????", "Пример^Гамма", "ISO_IR 192"),
        (None, "??????^?????", "Пример^Гамма", "ISO_IR 192"),
    ],
)
def test_character_sets(pacs, charset, key, name, answered_in):
    client = associate(
        pacs.settings.dicom_port, (STUDY_ROOT, uid.ImplicitVRLittleEndian), ae="PACS"
    )
    keys = identifier(f"PatientName={key}", charset)
    [(_, answer), (final, _)] = client.send_c_find(keys, STUDY_ROOT)
    client.release()
    assert (answer.PatientName, answer.SpecificCharacterSet, final.Status) == (name, answered_in, 0)


def test_a_name_typed_without_a_character_set_is_found(pacs):
    answers, _ = find(pacs, "STUDY", "PatientName=Пример*")
    assert [answer.PatientName for answer in answers] == ["Пример^Гамма"]


def test_dates_and_times_are_combined_when_that_is_negotiated(pacs):
    wish = SOPClassExtendedNegotiation()
    wish.sop_class_uid, wish.service_class_application_information = STUDY_ROOT, b"\1\1\1"
    context = STUDY_ROOT, uid.ExplicitVRBigEndian
    client = associate(pacs.settings.dicom_port, context, ae="PACS", ext_neg=[wish])
    keys = identifier("StudyDate=20240105-20240302&StudyTime=1000-0900")
    found = [answer.AccessionNumber for _, answer in client.send_c_find(keys, STUDY_ROOT) if answer]
    assert client.acceptor.sop_class_extended == {STUDY_ROOT: b"\1\1\0"}
    client.release()
    assert found == ["b", "e"]


def test_a_sequence_returns_its_matching_items(pacs):
    keys = "ProcedureCodeSequence[0].CodeValue=2", "ProcedureCodeSequence[0].CodeMeaning"
    [answer], _ = find(pacs, "STUDY", *keys)
    assert [[*each.values()][-1].value for each in answer.ProcedureCodeSequence] == [b"Code 2"]


def test_a_key_that_is_not_held_is_reported(pacs):
    [answer], log = find(pacs, "STUDY", "PatientID=A_1", "Occupation=Smith")
    assert "Occupation" not in answer and "WarningUnsupportedOptionalKeys" in log


def test_a_level_outside_the_model_fails(pacs):
    answers, log = find(pacs, "PATIENT", "PatientID")
    assert not answers and "DataSetDoesNotMatchSOPClass" in log


def test_a_query_is_audited_with_the_exams_that_it_shows(pacs):
    register(pacs, "AUDITED")
    find(pacs, "PATIENT", "PatientID=A-1", model="-P", ae="AUDITED")
    [event] = [each for each in web.events(pacs) if each.actor == "AUDITED"]
    assert (event.action, event.detail, event.exam_count) == (Action.QUERY, "C-FIND", 2)


def test_colliding_ids_and_uids(urls, tmp_path):
    with listening(tmp_path, **urls()) as archive:
        for site in "NORTH", "SOUTH":
            put(archive, image(0, site, PatientID="4711", AccessionNumber=site), issuer=site)
        register(archive, "NORTH", allow=[Right.QUERY], issuer="NORTH")
        for caller, more, expected in [
            ("NORTH", [], ["NORTH"]),
            ("NORTH", ["IssuerOfPatientID=SOUTH"], ["SOUTH"]),
            ("PACS", [], ["NORTH", "SOUTH"]),
        ]:
            found, _ = find(archive, "STUDY", "PatientID=4711", "AccessionNumber", *more, ae=caller)
            assert [answer.AccessionNumber for answer in found] == expected

        for number in 1, 2:
            put(archive, image(0, "twice", number, PatientID="T1", SOPInstanceUID="1.2.3"))
        keys = "SOPInstanceUID=1.2.3", "InstanceNumber", "NumberOfStudyRelatedInstances"
        [first], _ = find(archive, "IMAGE", *keys)
        assert (first.InstanceNumber, first.NumberOfStudyRelatedInstances) == (1, 1)

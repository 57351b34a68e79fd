"""Study Root C-FIND, asked by DCMTK."""

import pytest

from tests.harness import dcmtk
from tests.harness.deployment import Deployment
from tests.harness.objects import image

EXAMS = {
    "a": {
        "PatientName": "Test^Alpha",
        "PatientID": "A-1",
        "StudyDate": "20240105",
        "StudyTime": "0930",
    },
    "b": {
        "PatientName": "TEST^Beta",
        "PatientID": "A_1",
        "StudyDate": "20240301",
        "StudyTime": "1415",
    },
    "c": {"PatientName": "Пример^Гамма", "PatientID": "a%1", "StudyDate": "20250101"},
    "d": {"PatientName": "Test", "PatientID": "AX1", "Modality": "OT"},
}


@pytest.fixture(scope="module")
def pacs(urls, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("find"), **urls()) as deployment:
        deployment.add_peer()
        deployment.start(worker=False)
        sent = [image(0, name, AccessionNumber=name, **header) for name, header in EXAMS.items()]
        more = [
            image(0, "a", n, SeriesInstanceUID="1.2.9", SeriesNumber=2, **EXAMS["a"])
            for n in (2, 3)
        ]
        deployment.store(*sent, *more)
        deployment.uids = {dataset.AccessionNumber: dataset.StudyInstanceUID for dataset in sent}
        yield deployment


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("PatientName", "abcd"),
        ("PatientName=test^*", "abd"),
        ("PatientName=TEST^ALPHA^^", "a"),
        ("PatientName=пример*", "c"),
        ("PatientName=*?eta", "b"),
        ("PatientID=A-1", "a"),
        ("PatientID=A_*", "b"),
        ("PatientID=?%*", "c"),
        ("PatientID=A?1", "abd"),
        ("StudyDate=*", "abcd"),
        ("StudyDate=20240301", "b"),
        ("StudyDate=20240301-", "bc"),
        ("StudyDate=-20240301", "ab"),
        ("StudyTime=09-13", "a"),
        ("StudyTime=-14", "ab"),
        ("ModalitiesInStudy=OT\\US", "d"),
    ],
)
def test_matching(pacs, key, expected):
    charset = "SpecificCharacterSet=ISO_IR 192"
    answers, _ = dcmtk.find(pacs.dicom_port, "STUDY", charset, key, "AccessionNumber")
    assert "".join(answer.AccessionNumber for answer in answers) == expected


def test_a_list_of_uids_and_the_counts(pacs):
    wanted = f"StudyInstanceUID={pacs.uids['a']}\\{pacs.uids['c']}"
    keys = (
        "NumberOfStudyRelatedSeries",
        "NumberOfStudyRelatedInstances",
        "ModalitiesInStudy",
        "PatientName",
    )
    answers, _ = dcmtk.find(pacs.dicom_port, "STUDY", wanted, *keys)
    assert [[answer[key].value for key in keys] for answer in answers] == [
        [2, 3, "ES", "Test^Alpha"],
        [1, 1, "ES", "Пример^Гамма"],
    ]


def test_series_and_image_levels(pacs):
    study = f"StudyInstanceUID={pacs.uids['a']}"
    found, _ = dcmtk.find(
        pacs.dicom_port, "SERIES", study, "SeriesNumber", "NumberOfSeriesRelatedInstances"
    )
    assert [(s.SeriesNumber, s.NumberOfSeriesRelatedInstances) for s in found] == [(1, 1), (2, 2)]
    found, _ = dcmtk.find(
        pacs.dicom_port, "IMAGE", study, "SeriesInstanceUID=1.2.9", "InstanceNumber=3", "Rows"
    )
    assert [(image.InstanceNumber, image.Rows) for image in found] == [(3, 192)]


def test_a_key_that_is_not_matched_is_reported(pacs):
    answers, log = dcmtk.find(pacs.dicom_port, "STUDY", "PatientID=A-1", "Occupation=Smith")
    assert len(answers) == 1 and "WarningUnsupportedOptionalKeys" in log


@pytest.mark.parametrize("keys", [("NONSENSE",), ("STUDY", "StudyDate=2024")])
def test_a_bad_identifier_fails(pacs, keys):
    answers, log = dcmtk.find(pacs.dicom_port, *keys)
    assert not answers and "DataSetDoesNotMatchSOPClass" in log


def test_only_a_registered_peer_may_query(pacs):
    pacs.add_peer("TOWER", "store")
    pacs.run("peer", "add", "FAR", "--host", "127.0.0.9", "--allow", "query")
    for caller in "STRANGER", "TOWER", "FAR":
        answers, log = dcmtk.find(pacs.dicom_port, "STUDY", "PatientName", ae=caller)
        assert not answers and "(Success)" not in log

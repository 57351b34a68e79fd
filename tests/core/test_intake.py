"""What the archive makes of an object: its file, its patient and its outcome."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sqlalchemy as sa
from pydicom import uid

from harness.in_process import put, status
from harness.objects import encoded, image
from harness.processes import wait_until
from haustra.catalog import lookup
from haustra.db.schema import patients, series, workers
from haustra.errors import InvalidInputError
from haustra.intake import StoreOutcome
from haustra_dicom.objects.header import MismatchError


def exams(archive):
    with archive.database.read() as connection:
        return sorted(lookup.list_studies(connection, limit=100), key=lambda exam: exam.id)


def patients_of(archive):
    """For each exam in the order received, a number that stands for its patient."""
    with archive.database.read() as connection:
        ids = connection.scalars(sa.text("SELECT patient_id FROM studies ORDER BY id")).all()
    return [sorted(set(ids)).index(id_) for id_ in ids]


def test_bytes_are_kept_unchanged_under_their_digest(archive):
    data = encoded(image())
    assert put(archive, data) is StoreOutcome.STORED
    assert archive.files.path(hashlib.sha256(data).hexdigest()).read_bytes() == data
    assert not list((archive.settings.data / "incoming").iterdir())


def test_a_resend_changes_nothing_even_from_many_senders_at_once(archive):
    data = encoded(image())
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda _: put(archive, data), range(6)))
    assert sorted(outcomes) == [StoreOutcome.DUPLICATE] * 5 + [StoreOutcome.STORED]
    assert (status(archive).instances, status(archive).pending) == (1, 1)


def test_the_same_data_set_by_another_route_is_a_duplicate(archive):
    put(archive, dataset := image())
    dataset.file_meta.SourceApplicationEntityTitle = "ELSEWHERE"
    assert put(archive, dataset) is StoreOutcome.DUPLICATE


def test_a_resend_mends_a_damaged_file(archive):
    put(archive, data := encoded(image()))
    stored = archive.files.path(hashlib.sha256(data).hexdigest())
    stored.write_bytes(b"rot")
    put(archive, data)
    assert stored.read_bytes() == data


def test_other_content_under_a_known_uid_is_kept_and_flagged(archive):
    first, second = (encoded(image(site, SOPInstanceUID="1.2.3")) for site in (0, 1))
    assert [put(archive, data) for data in (first, second, second)] == [
        StoreOutcome.STORED,
        StoreOutcome.CONFLICT,
        StoreOutcome.DUPLICATE,
    ]
    digests = [hashlib.sha256(data).hexdigest() for data in (first, second)]
    with archive.database.read() as connection:
        assert lookup.find_instance(connection, "1.2.3").sha256 == digests[0]
        assert lookup.find_instance(connection, "1.2.3", digests[1]).conflict
    assert status(archive).conflicts == 1


@pytest.mark.parametrize(
    ("exams_sent", "expected", "held"),
    [
        ([("7A", "", "19500101"), ("7A", "", "19500101")], [0, 0], 0),
        ([("7A", "NORTH", ""), ("7A", "SOUTH", ""), ("7A", "NORTH", "")], [0, 1, 0], 0),
        ([("7A", "", ""), ("7A", "", "19500101"), ("7A", "", "")], [0, 0, 0], 0),
        ([("7A", "", ""), ("7A", "", "19500101"), ("7A", "", "19600101")], [0, 0, 1], 1),
        ([("7A", "", "19500101"), ("7A", "", "19600101"), ("7A", "", "")], [0, 1, 2], 2),
        ([("007", "", ""), ("7", "", "")], [0, 1], 0),
        *(
            ([(placeholder, "", "19500101")] * 2, [0, 1], 0)
            for placeholder in ("", "0000", "UNKNOWN", "n/a", "No ID", "???", "Anonymous")
        ),
    ],
)
def test_which_exams_share_a_patient(archive, exams_sent, expected, held):
    for exam, (identifier, issuer, born) in enumerate(exams_sent):
        known = {"PatientID": identifier, "IssuerOfPatientID": issuer, "PatientBirthDate": born}
        for number in 1, 2:
            put(archive, image(0, exam, number, **known))
    assert patients_of(archive) == expected
    assert status(archive).held_patients == held


def test_a_peers_issuer_only_fills_a_gap(archive):
    put(archive, image(0, "a", PatientID="7A"), issuer="NORTH")
    put(archive, image(0, "b", PatientID="7A", IssuerOfPatientID="SOUTH"), issuer="NORTH")
    assert [exam.issuer for exam in exams(archive)] == ["NORTH", "SOUTH"]


def test_one_study_uid_under_two_patients_is_two_exams(archive):
    put(archive, image(0, "shared", 1, PatientID="7A"))
    put(archive, image(0, "shared", 2, PatientID="8B"))
    assert [(exam.patient_id, exam.instances) for exam in exams(archive)] == [("7A", 1), ("8B", 1)]


@pytest.mark.parametrize(
    ("date", "time", "expected"),
    [
        ("1997.04.24", "14:04:38", ("19970424", "140438")),
        ("20240229", "0930", ("20240229", "093000")),
        ("20230229", "250000", ("", "")),
        ("00000000", "142825.000000", ("", "142825")),
    ],
)
def test_dates_and_times_are_read_tolerantly(archive, date, time, expected):
    put(archive, image(StudyDate=date, StudyTime=time))
    [exam] = exams(archive)
    assert (exam.study_date, exam.study_time) == expected


@pytest.mark.parametrize(
    "elements",
    [
        {"SOPClassUID": uid.UltrasoundImageStorage, "Modality": "US"},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "RF"},
        {"SOPClassUID": uid.EncapsulatedPDFStorage, "Modality": "DOC", "Rows": None},
    ],
)
def test_other_kinds_of_object_are_only_stored(archive, elements):
    put(archive, image(**elements))
    counts = status(archive)
    assert (counts.instances, counts.pending, counts.failed) == (1, 0, 0)


@pytest.mark.parametrize(
    ("elements", "procedure"),
    [
        ({"BodyPartExamined": "COLON", "StudyDescription": "EGD and colonoscopy"}, "lower"),
        ({"StudyDescription": "Ösophago-Gastro-Duodenoskopie"}, "upper"),
        ({"StudyDescription": "Koloskopie"}, "lower"),
        ({"StudyDescription": "EGD and colonoscopy"}, ""),
        ({"StudyDescription": "Gastroenterology"}, ""),
    ],
)
def test_the_procedure_is_known_only_where_the_header_is_clear(archive, elements, procedure):
    put(archive, image(**elements))
    with archive.database.read() as connection:
        assert connection.scalar(sa.select(series.c.procedure)) == procedure


@pytest.mark.parametrize(
    "elements", [{"SOPInstanceUID": "../../x"}, {"SOPInstanceUID": None}, {"PatientID": "7" * 300}]
)
def test_an_object_that_cannot_be_filed_is_refused(archive, elements):
    with pytest.raises(MismatchError):
        put(archive, image(**elements))
    assert status(archive).instances == 0


def test_what_is_not_dicom_is_refused_and_leaves_nothing(archive):
    with pytest.raises(InvalidInputError, match="names no transfer syntax"):
        put(archive, b"\0" * 128 + b"DICM" + b"\xfe" * 300)
    assert not [path for path in archive.settings.data.glob("*/**/*") if path.is_file()]


def test_control_characters_do_not_reach_the_database(archive):
    put(archive, image(PatientName="A\0B^\x1b[2J"))
    assert exams(archive)[0].patient_name == "AB^[2J"


def test_later_objects_fill_blanks_and_change_nothing_else(archive):
    for number, (name, accession) in enumerate([("", ""), ("Test^A", "1"), ("Test^B", "2")]):
        put(
            archive,
            image(0, "x", number, PatientID="7A", PatientName=name, AccessionNumber=accession),
        )
    assert [(e.patient_name, e.accession_number) for e in exams(archive)] == [("Test^A", "1")]


def test_a_failure_in_a_shared_commit_undoes_that_write_alone(archive):
    group, entered, go = archive.database.catalogue, threading.Event(), threading.Event()

    def add(name, connection):
        connection.execute(workers.insert().values(name=name, seen_at=0, device=""))
        if name == "first":
            entered.set()
            go.wait()
        if name == "bad":
            add("bad", connection)
        return connection

    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(group.write, partial(add, "first"))
        entered.wait()
        one, bad, two = (pool.submit(group.write, partial(add, n)) for n in ("one", "bad", "two"))
        wait_until(lambda: len(group._waiting) == 3, "all three wait")
        go.set()
    assert one.result() is two.result() is not first.result()
    assert isinstance(bad.exception(), sa.exc.IntegrityError)
    with archive.database.read() as connection:
        assert set(connection.scalars(sa.select(workers.c.name))) == {"first", "one", "two"}


def test_an_exam_that_was_deleted_can_be_sent_again(archive):
    put(archive, image(0, "x", 1, PatientID="7A"))
    with archive.database.write() as connection:
        connection.execute(patients.delete())
    put(archive, image(0, "x", 2, PatientID="7A"))
    assert [(exam.patient_id, exam.instances) for exam in exams(archive)] == [("7A", 1)]

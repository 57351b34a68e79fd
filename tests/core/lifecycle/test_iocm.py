from itertools import permutations

import highdicom
import pytest
from pydicom import uid

from harness import dcmtk
from harness.exporting import fill
from harness.in_process import put, status
from harness.lesions import GREY, lesion, read, write
from harness.listening import listening
from harness.objects import encoded, saved
from harness.records import (
    ANNA,
    BRUNO,
    all_rows,
    entry,
    exam_of,
    findings,
    haustra,
    rejection_note,
    still,
    stored_files,
    stored_uids,
)
from harness.web import TESTER, app_with, bearer, events
from haustra import lesions
from haustra.catalog.lookup import FrameKey
from haustra.errors import ForbiddenError, InvalidInputError
from haustra.lesions import verdicts
from haustra.lifecycle import deletion, purge
from haustra.lifecycle.iocm import managing
from haustra_server.runtime.housekeeping import Housekeeping


def by_highdicom(image):
    title = highdicom.sr.CodedConcept("113037", "DCM", "Rejected for Patient Safety Reasons")
    content = highdicom.ko.KeyObjectSelection(title, [image])
    made = uid.generate_uid(), 9, uid.generate_uid(), 1
    return highdicom.ko.KeyObjectSelectionDocument([image], content, *made, manufacturer="PACS")


@pytest.mark.slow
def test_a_note_by_either_protocol_takes_its_images_out_of_every_answer(tmp_path):
    kept, first, second = (still(ANNA, "a", number) for number in (1, 2, 3))
    his = still(BRUNO, "b")
    with listening(tmp_path) as archive:
        client, admin = app_with(archive).test_client(), bearer(archive)
        port = archive.settings.dicom_port
        fill(archive, kept, first, his)

        def stow(dataset):
            body = b"--x\r\nContent-Type: application/dicom\r\n\r\n%s\r\n--x--" % encoded(dataset)
            kind = 'multipart/related; type="application/dicom"; boundary=x'
            return client.post("/dicom-web/studies", data=body, content_type=kind, headers=admin)

        def answers():
            frame = f"/api/v1/instances/{kept.SOPInstanceUID}/frames/1"
            paths = (
                f"{frame}/similar?mode=topology&scope=all&group=frame&quality=any",
                "/api/v1/instances",
            )
            paths += "/dicom-web/instances", f"/dicom-web/studies/{kept.StudyInstanceUID}/metadata"
            found, _ = dcmtk.find(
                port,
                "IMAGE",
                "SOPInstanceUID",
                f"StudyInstanceUID={kept.StudyInstanceUID}",
                f"SeriesInstanceUID={kept.SeriesInstanceUID}",
            )
            return [client.get(path, headers=admin).text for path in paths] + [
                str([*map(str, found)])
            ]

        assert all(first.SOPInstanceUID in answer for answer in answers())
        notes = saved(tmp_path / "sent", by_highdicom(first), rejection_note(his))
        dcmtk.store(port, *notes, options=(), ae="PACS")
        assert stow(rejection_note(second)).status_code == 200
        dcmtk.store(port, *saved(tmp_path / "sent", first, second))
        assert stow(second).status_code == 200

        for gone in first, second, his:
            assert not any(gone.SOPInstanceUID in answer for answer in answers())
            file = f"/api/v1/instances/{gone.SOPInstanceUID}/file"
            assert client.get(file, headers=admin).status_code == 404
        patients, _ = dcmtk.find(port, "PATIENT", "PatientID", model="-P")
        assert [one.PatientID for one in patients] == [ANNA["PatientID"]]
        assert len(events(archive, action="reject")) == 3 and findings(archive) == {}
        assert "Patient safety" in client.get("/review", headers=admin).text

        listed = client.get("/api/v1/rejection-notes", headers=admin).json["items"]
        assert [note["reason"] for note in listed] == ["113001", "113001", "113037"]
        assert client.post("/api/v1/rejection-notes/1/undo", headers=admin).json["stored"] == 1
        erased = client.delete("/api/v1/rejection-notes/2/objects", headers=admin)
        assert erased.json == {"objects": 1, "cleared": True}
        assert stored_uids(archive) == {kept.SOPInstanceUID, first.SOPInstanceUID}


def test_the_order_of_arrival_makes_no_difference(archive):
    kept = set()
    for number, order in enumerate([*permutations(range(4))][::4]):
        patient = ANNA | {"PatientID": f"MRN-{number + 100}"}
        good, bad, worse = (still(patient, f"exam {number}", n, GREY) for n in (1, 2, 3))
        # A PACS often adds the issuer that the tower left out.
        objects = good, bad, worse, rejection_note(bad, worse, IssuerOfPatientID="HOSPITAL")
        for position in *order, *order:
            put(archive, objects[position])
        kept.add(good.SOPInstanceUID)
    assert stored_uids(archive) == kept and status(archive).pending == len(kept)
    assert len(all_rows(archive)["patients"]) == len(kept)
    before = stored_files(archive.settings.data)
    assert deletion.delete_patient(archive, TESTER, exam_of(archive, good).patient_key).objects == 4
    assert len(before - stored_files(archive.settings.data)) == 4 and findings(archive) == {}


@pytest.mark.slow
def test_undoing_a_note_brings_back_the_exam_with_its_lesions(archive):
    fill(archive, *(images := [still(ANNA, "a", number) for number in (1, 2)]))
    lesion(archive, entry(archive, images[1]), note="By the valve")
    put(archive, note := rejection_note(*images))
    assert status(archive).exams == 0
    managing.mark_undone(archive.database, TESTER, 1)  # And then the process is killed.
    Housekeeping(archive).run_due_tasks()
    [found] = read(archive, lesions.lesions_of_study, exam_of(archive, images[0]).id)
    assert (found.note, found.frames[0].sop_instance_uid) == (
        "By the valve",
        images[1].SOPInstanceUID,
    )
    assert put(archive, note) == "duplicate"
    assert status(archive).pending == 2 and findings(archive) == {}


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_verdict_returns_once_both_its_frames_have(archive, order):
    images = [still(ANNA, name, 1, GREY) for name in "ab"]

    def pair():
        return [FrameKey(entry(archive, one).id) for one in images]

    for one in images:
        put(archive, one)
    for judgement in verdicts.Judgement:
        write(archive, verdicts.record, *pair(), judgement, "doctor")
    before = read(archive, verdicts.of_pairs, [pair()])
    for one in images:
        put(archive, rejection_note(one))
    for note in order:
        managing.mark_undone(archive.database, TESTER, note)
        Housekeeping(archive).run_due_tasks()
    assert read(archive, verdicts.of_pairs, [pair()]) == before


def test_a_lesion_returns_although_another_has_taken_its_number(embedded):
    put(embedded, rejected := still(ANNA, "a", 1, GREY))
    lesion(embedded, entry(embedded, rejected), histology="carcinoma")
    put(embedded, rejection_note(rejected))
    put(embedded, later := still(ANNA, "a", 2, GREY))
    lesion(embedded, entry(embedded, later))
    managing.mark_undone(embedded.database, TESTER, 1)
    Housekeeping(embedded).run_due_tasks()
    found = read(embedded, lesions.lesions_of_study, exam_of(embedded, later).id)
    assert [(one.number, one.histology) for one in found] == [(1, None), (2, "carcinoma")]


def test_an_undoing_that_fails_deletes_nothing_and_can_be_repeated(embedded):
    for number in 1, 2:
        put(embedded, still(ANNA, "a", number, GREY))
    sha256 = entry(embedded, first := still(ANNA, "a", 1, GREY)).sha256
    put(embedded, rejection_note(first, still(ANNA, "a", 2, GREY)))
    before, undo = stored_files(embedded.settings.data), ("rejection", "undo", 1)
    assert "larger than" in haustra(embedded.settings, *undo, status=1, max_object_bytes=100)
    whole = (path := embedded.files.path(sha256)).read_bytes()
    path.write_bytes(whole[::-1])
    assert "1 objects stay withheld" in haustra(embedded.settings, *undo, status=1)
    Housekeeping(embedded).run_due_tasks()
    purge.finish(embedded)
    assert stored_files(embedded.settings.data) == before and status(embedded).instances == 1
    path.write_bytes(whole)
    haustra(embedded.settings, *undo)
    assert status(embedded).instances == 2 and findings(embedded) == {}


def test_a_note_reaches_the_copies_from_both_the_tower_and_the_pacs(archive):
    """Only the PACS gives an issuer, so the two lie under two records."""
    for number, order in enumerate(permutations(range(3))):
        patient = ANNA | {"PatientID": f"MRN-{number + 100}"}
        issued = {"IssuerOfPatientID": "HOSPITAL"}
        copies = [still(patient | more, f"exam {number}", 1, GREY) for more in ({}, issued)]
        objects = *copies, rejection_note(copies[1], **issued)
        for position in order:
            put(archive, objects[position])
    assert not stored_uids(archive) and findings(archive) == {}
    assert len(all_rows(archive)["patients"]) == 6
    haustra(archive.settings, "rejection", "undo", 1)
    assert status(archive).instances == 2


def test_a_note_follows_its_exam_and_spares_a_copy_under_the_right_patient(embedded):
    put(embedded, renamed := still(ANNA, "a"))
    put(embedded, rejection_note(renamed, PatientID="AS-THE-PACS-HAS-IT-NOW"))
    assert put(embedded, renamed) == "withheld"

    put(embedded, wrong := still(ANNA, "b"))
    put(embedded, rejection_note(wrong, code="113038"))
    assert put(embedded, still(BRUNO, "b")) == "stored"
    assert exam_of(embedded, wrong).patient_id == BRUNO["PatientID"]
    assert read(embedded, managing.find_note, 2).stored == 1

    assert "Wrong worklist entry" in haustra(embedded.settings, "rejection", "list")
    haustra(embedded.settings, "rejection", "undo", 1)
    assert "Deleted 1" in haustra(embedded.settings, "rejection", "erase", 2, input="y")
    assert put(embedded, wrong) == "withheld" and status(embedded).instances == 2


def test_only_a_sound_note_from_an_allowed_sender_rejects(embedded):
    put(embedded, image := still(ANNA, "a"))
    assert put(embedded, rejection_note(image, code="113000")) == "stored"  # "Of interest".
    empty = rejection_note(image, ContentSequence=[], CurrentRequestedProcedureEvidenceSequence=[])
    with pytest.raises(InvalidInputError, match="names no object"):
        put(embedded, empty)
    embedded.settings = embedded.settings.model_copy(update={"rejecting_senders": "PACS, VNA"})
    with pytest.raises(ForbiddenError, match="TEST is not among"):
        put(embedded, rejection_note(image))
    assert status(embedded).instances == len(stored_files(embedded.settings.data)) == 2

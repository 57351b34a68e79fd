from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from pydicom import Dataset, dcmread, dcmwrite, uid

from harness import dcmtk
from harness.exporting import fill
from harness.in_process import put, status
from harness.lesions import GREY, lesion, read, write
from harness.listening import listening, received
from harness.objects import encoded, multi_frame
from harness.records import ANNA, BRUNO, entry, exam_of, findings, haustra, still
from harness.web import TESTER, add_user, app_with, bearer, events, log_in, submit
from haustra import lesions
from haustra.accounts import Role
from haustra.catalog import lookup
from haustra.errors import InvalidInputError
from haustra.export import opt_outs
from haustra.export.opt_outs import PatientId
from haustra.lifecycle import corrections, patient_details
from haustra.lifecycle.patient_details import Details
from haustra.settings import Settings
from haustra_dicom.objects.outgoing import outgoing_bytes
from haustra_server.bootstrap import open_archive

TEMPORARY = {"PatientID": "TMP-7", "PatientName": "Trauma^Seven", "PatientBirthDate": "19470311"}


def key_of(archive, dataset):
    return exam_of(archive, dataset).patient_key


def sent_out(archive, dataset):
    return dcmread(BytesIO(b"".join(outgoing_bytes(archive, entry(archive, dataset).sha256))))


def who(dataset):
    return {keyword: str(dataset.get(keyword)) for keyword in ANNA}


@pytest.mark.slow
def test_a_merge_shows_in_every_answer(urls, tmp_path):
    earlier, later = still(TEMPORARY, "a", date="20200101"), still(ANNA, "b")
    with listening(tmp_path, **urls()) as archive:
        fill(archive, earlier, later)
        client, admin, port = (
            app_with(archive).test_client(),
            bearer(archive),
            archive.settings.dicom_port,
        )
        opt_outs.add(archive.database, TESTER, [PatientId("TMP-7")])

        def get(path, **parameters):
            return client.get(path, query_string=parameters, headers=admin)

        def priors(scope):
            frame = f"/api/v1/instances/{later.SOPInstanceUID}/frames/1/similar"
            return len(get(frame, scope=scope, mode="topology", quality="any").json["results"])

        assert (priors("patient"), priors("others")) == (0, 1)
        [old], [heir] = (
            get("/api/v1/patients", patient_id=p["PatientID"]).json["items"]
            for p in (TEMPORARY, ANNA)
        )
        merged = client.post(
            f"/api/v1/patients/{old['key']}/merge", json={"into": heir["key"]}, headers=admin
        )
        assert merged.json["exams"] == 2

        assert (priors("patient"), priors("others")) == (1, 0)
        assert [e["patient_id"] for e in get("/api/v1/studies").json["items"]] == ["MRN-481516"] * 2
        assert "Trauma" not in get("/").text
        found, _ = dcmtk.find(port, "STUDY", *ANNA)
        assert [*map(who, found)] == [ANNA, ANNA]
        assert not dcmtk.find(port, "PATIENT", "PatientID=TMP-7", model="-P")[0]
        assert len(get("/dicom-web/studies", PatientID="MRN-481516").json) == 2
        study = f"/dicom-web/studies/{earlier.StudyInstanceUID}"
        for path in study, f"{study}/metadata", f"/api/v1/instances/{earlier.SOPInstanceUID}/file":
            body = get(path).data
            assert b"Quillfeather" in body and b"Trauma" not in body and b"TMP-7" not in body
        (fetched := tmp_path / "fetched").mkdir()
        keys = (
            "-k",
            "QueryRetrieveLevel=STUDY",
            "-k",
            f"StudyInstanceUID={earlier.StudyInstanceUID}",
        )
        dcmtk.run("getscu", "-S", "+xy", "-aet", "PACS", "-od", fetched, *keys, "127.0.0.1", port)
        [copy] = received(fetched).values()
        assert who(copy) == ANNA and copy.PixelData == earlier.PixelData
        assert read(archive, lambda c: {*c.scalars(opt_outs.OPTED_OUT)}) == {heir["key"]}

        assert put(archive, earlier) == "duplicate"
        for dataset in still(TEMPORARY, "a", 2), still(TEMPORARY, "another exam"):
            put(archive, dataset)
            assert who(sent_out(archive, dataset)) == ANNA
        put(archive, stranger := still(BRUNO | {"PatientID": "TMP-7"}, "the number's next use"))
        assert key_of(archive, stranger) != heir["key"]
        assert archive.files.path(entry(archive, earlier).sha256).read_bytes() == encoded(earlier)
        assert events(archive, action="merge", patient="TMP-7", patient_key=heir["key"])
        assert findings(archive) == {}


@pytest.mark.slow
def test_a_misfiled_exam_moves_with_its_lesions_and_its_later_objects(archive):
    wrong = ANNA | {"OtherPatientIDs": "NHS-1", "PatientWeight": "61"}
    fill(archive, own := still(ANNA, "a"), misfiled := still(wrong, "b"), his := still(BRUNO, "c"))
    marks = [lesion(archive, entry(archive, one)).id for one in (own, misfiled)]
    write(archive, lesions.link, *marks)
    corrections.move_study(
        archive.database, TESTER, exam_of(archive, misfiled).id, key_of(archive, his)
    )

    copy = sent_out(archive, misfiled)
    assert who(copy) == BRUNO and "OtherPatientIDs" not in copy and "PatientWeight" not in copy
    assert not read(archive, lesions.find_lesion, marks[1]).linked
    for exam, owner in ("b", his), ("new", own):
        put(archive, dataset := still(ANNA, exam, 2))
        assert key_of(archive, dataset) == key_of(archive, owner)
    assert findings(archive) == {}


@pytest.mark.slow
@pytest.mark.parametrize("deflated", [False, True])
def test_a_moved_exam_names_its_old_patient_nowhere_in_its_header(embedded, deflated):
    old = {"PatientID": "QX-90210", "PatientName": "Quixley^Zebedee"}
    misfiled = multi_frame([GREY] * 2, "b", **old) if deflated else still(old, "b")
    if deflated:
        misfiled.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    misfiled.ImageComments = "Polyp of QUIXLEY, Zebedee (QX-90210), 5 mm"
    misfiled.AdmissionID = "VISIT-1"
    request, earlier = Dataset(), Dataset()
    request.RequestedProcedureID, request.PatientName = "RP-1", old["PatientName"]
    earlier.ReasonForTheAttributeModification = "COERCE"
    misfiled.RequestAttributesSequence, misfiled.OriginalAttributesSequence = [request], [earlier]
    for holder, group in (misfiled, 0x0009), (request, 0x0041), (misfiled, 0x7FE1):
        block = holder.private_block(group, "TOWER", create=True)
        block.add_new(1, "LO", "Quixley")
        block.add_new(2, "OB", b"Quixley " * 500)
    fill(embedded, misfiled, his := still(BRUNO, "c"))
    exam = exam_of(embedded, misfiled)
    corrections.move_study(embedded.database, TESTER, exam.id, key_of(embedded, his))

    copy = sent_out(embedded, misfiled)
    assert who(copy) == BRUNO and copy.PixelData == misfiled.PixelData
    assert copy.ImageComments == "Polyp of *, * (*), 5 mm"
    assert copy.RequestAttributesSequence[0].RequestedProcedureID == "RP-1"
    address = (
        f"/dicom-web/studies/{copy.StudyInstanceUID}/series/{copy.SeriesInstanceUID}"
        f"/instances/{copy.SOPInstanceUID}"
    )
    client, admin = app_with(embedded).test_client(), bearer(embedded)
    metadata = client.get(f"{address}/metadata", headers=admin).text
    assert "RP-1" in metadata and "00091002" not in metadata
    for trace in "quixley", "zebedee", "90210", "visit-1", "coerce", "tower":
        assert trace not in str(copy).lower() and trace not in metadata.lower()
    assert client.get(f"{address}/bulk/00091002", headers=admin).status_code == 404


@pytest.mark.slow
def test_two_parts_of_one_exam_become_one(archive):
    series = {"SeriesInstanceUID": "1.2.3"}
    parts = still(TEMPORARY, "a", 1, AccessionNumber="A1", **series), still(ANNA, "a", 2, **series)
    fill(archive, *parts, still(TEMPORARY, "a", 3))
    first, _ = (lesion(archive, entry(archive, part)) for part in parts)
    with pytest.raises(InvalidInputError, match="each with a lesion 1"):
        corrections.merge_patients(archive.database, TESTER, 1, 2)
    write(archive, lesions.update_lesion, first.id, lesions.Findings(number=2))
    corrections.merge_patients(archive.database, TESTER, 1, 2)
    [exam] = read(archive, lookup.list_studies, limit=9)
    assert (exam.instances, exam.accession_number, exam.patient_id) == (3, "A1", "MRN-481516")
    assert len(read(archive, lesions.lesions_of_study, exam.id)) == 2 and findings(archive) == {}


@pytest.fixture(scope="module")
def syntaxes(tmp_path_factory):
    """An archive with one patient's object in each plain transfer syntax, in Latin-1."""
    archive = open_archive(Settings(data=tmp_path_factory.mktemp("syntaxes")))
    datasets = []
    for syntax in uid.UncompressedTransferSyntaxes:
        said = {"SpecificCharacterSet": "ISO_IR 100", "StudyDescription": "Kontrolle, Größe"}
        dataset = multi_frame([GREY], SOPInstanceUID=f"{syntax}.1", **ANNA, **said)
        dataset.file_meta.TransferSyntaxUID = syntax
        dcmwrite(file := BytesIO(), dataset, enforce_file_format=True)
        put(archive, file.getvalue())
        datasets.append(dataset)
    return archive, datasets


@given(st.text(st.sampled_from("aZ'-<%éЖ山 "), min_size=1, max_size=12).filter(str.strip))
@settings(max_examples=8)
def test_a_corrected_name_leaves_in_any_script_and_syntax_and_nothing_else_changes(syntaxes, name):
    archive, datasets = syntaxes
    corrections.correct_patient(archive.database, TESTER, 1, Details(patient_name=name))
    for dataset in datasets:
        copy, stored = (
            sent_out(archive, dataset),
            dcmread(archive.files.path(entry(archive, dataset).sha256)),
        )
        assert copy.PatientName == name.strip() and copy.file_meta == stored.file_meta
        changed = {one.keyword for one in copy if one != stored.get(one.tag)}
        assert changed <= {"PatientName", "SpecificCharacterSet"} and copy.keys() == stored.keys()


@pytest.mark.parametrize(
    "wrong",
    [
        {"patient_id": "A\\B"},
        {"patient_id": "9" * 65},
        {"patient_name": "A\nB"},
        {"birth_date": "06/05/1960"},
        {"birth_date": "1960-02-30"},
        {"sex": "female"},
        {"name": "A"},
    ],
)
def test_details_that_dicom_cannot_hold_are_refused(wrong):
    with pytest.raises(ValidationError, match=next(iter(wrong))):
        Details(**wrong)


def test_the_commands_correct_merge_and_move(tmp_path):
    archive = open_archive(Settings(data=tmp_path / "data"))
    for dataset in (a := still(ANNA, "a")), (b := still(BRUNO, "b")), still(TEMPORARY, "c"):
        put(archive, dataset)

    def run(*arguments, **options):
        return haustra(archive.settings, *arguments, **options)

    correct = "patient", "correct", "MRN-481516"
    assert "already on file" in run(*correct, "--id", "MRN-234200", status=1)
    assert "placeholder" in run(*correct, "--id", "0000", status=1)
    assert "year first" in run(*correct, "--birth-date", "11.03.1947", status=1)
    run(*correct, "--id", " MRN-1 ", "--name", "Quill, Anna", "--birth-date", "1947-03-12")
    right = {"PatientID": "MRN-1", "PatientName": "Quill^Anna", "PatientBirthDate": "19470312"}
    put(archive, later := still(ANNA, "later"))
    assert who(sent_out(archive, a)) == who(sent_out(archive, later)) == right
    run("patient", "merge", "TMP-7", "--into", "MRN-1", input="y")
    run("exam", "move", a.StudyInstanceUID, "--to", "MRN-234200", "--yes")
    run("exam", "move", b.StudyInstanceUID, "--to", "MRN-5", "--new", "--name", "Ash^Cy", "--yes")
    exams = read(archive, lookup.list_studies, limit=9)
    assert sorted(e.patient_id for e in exams) == ["MRN-1", "MRN-1", "MRN-234200", "MRN-5"]


def test_an_admin_settles_the_review_and_edits_records_in_the_viewer(tmp_path):
    archive = open_archive(Settings(data=tmp_path / "data"))
    marked_up = {"PatientName": "<b>Oak</b>^Bruno", "PatientSex": "MALE"}
    sent = [still(ANNA, "a"), still(ANNA, "a", site=1), still(ANNA, "a", site=2)]
    sent += [still(BRUNO | marked_up, "b"), still(BRUNO, "c", PatientBirthDate="19581128")]
    sent += [still(ANNA, "d", PatientBirthDate="19470312"), still(ANNA, "e")]
    for dataset in sent:
        put(archive, dataset)
    app = app_with(archive)
    admin, doctor = app.test_client(), app.test_client()
    add_user(archive), add_user(archive, "admin", Role.ADMIN)
    log_in(doctor), log_in(admin, "admin")

    def does(path, **form):
        assert submit(doctor, path, **form).status_code == 403
        answer = submit(admin, path, **form)
        return admin.get(answer.location).text if answer.status_code == 303 else answer.text

    assert (
        "Keep both" in admin.get("/review").text and "Keep both" not in doctor.get("/review").text
    )
    assert (status(archive).conflicts, status(archive).held_patients) == (2, 2)
    assert "Both objects are kept" in does("/review/conflicts/3/keep")
    assert "Deleted 1 object." in does("/review/conflicts/1/delete")
    assert entry(archive, sent[0]).id == 2 and not entry(archive, sent[0]).conflict
    assert "nothing was deleted" in does("/review/conflicts/4/delete")
    assert "stay different" in does("/review/held/2/keep-apart")
    assert "Merge into this patient" in admin.get("/patients/4?with=1").text
    assert "now this one" in does("/patients/4/merge/1")
    assert (status(archive).conflicts, status(archive).held_patients) == (0, 0)

    form = read(archive, patient_details.find_person, 2).details()
    assert "year first" in does("/patients/2", **form | {"birth_date": "May"})
    page = does("/patients/2", **form | {"patient_id": "MRN-2"})
    assert "were saved" in page and "<b>" not in page
    exam = exam_of(archive, sent[-1]).id
    assert "moved to a new one" in admin.get("/patients/1?other=MRN-3").text
    assert "now filed" in does("/patients/1/move", exam=exam, patient_id="MRN-3")
    assert "has been moved" in does(f"/patients/1/exams/{exam}/delete", objects=1)
    assert "Nothing was deleted" in does("/patients/1/delete", objects=2)
    assert "Deleted 3 objects" in does("/patients/1/delete", objects=3)
    assert admin.get("/patients/1").status_code == 404 and status(archive).exams == 3

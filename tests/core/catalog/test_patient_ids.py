"""A typed patient ID means the same people everywhere, and nothing is changed on a guess."""

import pytest
import sqlalchemy as sa
from alembic import command
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from harness.browser import chromium
from harness.in_process import put
from harness.lesions import as_csv, lesion, read
from harness.objects import rendered
from harness.records import entry, exam_of, haustra, still
from harness.web import TESTER, bearer, served
from haustra import pathology
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog import lookup
from haustra.db.engine import Database
from haustra.features.image_files import encode_jpeg
from haustra.lifecycle import corrections, deletion, patient_details
from haustra.lifecycle.patient_details import Details
from haustra.settings import Settings
from haustra_migrations import configuration
from haustra_server.bootstrap import open_archive
from haustra_server.web_app import create_app


def admit(archive, identifier, name, **elements):
    """One exam with a lesion, which a user with the patient's name has viewed."""
    put(archive, dataset := still({"PatientID": identifier, "PatientName": name}, name, **elements))
    lesion(archive, entry(archive, dataset))
    audit_log.record(archive.database, Actor(name), Action.VIEW, [dataset.StudyInstanceUID])
    return exam_of(archive, dataset)


def viewers(archive, typed, *more, status=0):
    arguments = "audit", "--action", "view", "--patient", typed, *more
    said = haustra(archive.settings, *arguments, status=status)
    return said if status else {line.split()[2] for line in said.splitlines() if "user" in line}


def listed(archive, typed):
    return {exam.patient_key for exam in read(archive, lookup.list_studies, text=typed, limit=9)}


def lab_row(archive, typed, **more):
    row = {"MRN": typed, "Date": "2024-01-15", "Histology": "TA", **more}
    [planned] = pathology.preview(archive, as_csv([[*row], [*row.values()]])).rows
    return planned.target.exam_id if planned.target else planned.outcome


def test_every_spelling_finds_the_patient_everywhere(archive):
    exams = {
        one: admit(archive, one, f"N{n}") for n, one in enumerate(["00417", "Üb-12/3", "4170"])
    }
    cases = st.sampled_from([str, str.upper, str.lower])

    @given(st.sampled_from([*exams]), cases, st.integers(0, 3), st.sampled_from(["", " ", "."]))
    def check(identifier, case, zeros, mark):
        exam = exams[identifier]
        typed = "0" * zeros + case(identifier).lstrip("0").replace("-", mark)
        assert exam.patient_key in listed(archive, typed)
        assert [one.key for one in read(archive, patient_details.people_with, typed)] == [
            exam.patient_key
        ]
        assert lab_row(archive, typed) == exam.id
        assert viewers(archive, typed) == {exam.patient_name}

    check()


def test_an_old_id_leads_to_the_patient_through_merges_corrections_and_deletion(archive):
    old = admit(archive, "TMP-7", "Before", IssuerOfPatientID="Ward")
    heir = admit(archive, "00417", "After", date="20230101", IssuerOfPatientID="North")
    corrections.merge_patients(archive.database, TESTER, old.patient_key, heir.patient_key)
    corrections.correct_patient(
        archive.database, TESTER, heir.patient_key, Details(patient_id="N-9")
    )
    for typed in "tmp7", "417", "n9":
        assert listed(archive, typed) == {heir.patient_key}
        assert lab_row(archive, typed) == old.id
        assert viewers(archive, typed) == {"Before", "After"}
    assert lab_row(archive, "TMP-7", Issuer="ward") == old.id
    assert lab_row(archive, "TMP-7", Issuer="North") == "unmatched"

    other = admit(archive, "TMP-7", "Other", PatientBirthDate="19500101")
    assert lab_row(archive, "TMP-7") == "ambiguous"
    assert listed(archive, "TMP-7") == {heir.patient_key, other.patient_key}
    deletion.delete_patient(archive, TESTER, heir.patient_key)
    assert viewers(archive, "417") == viewers(archive, "n9") == {"Before", "After"}


def test_a_moved_exam_does_not_take_the_wrong_patients_id_along(archive):
    wrong, right = admit(archive, "00417", "Wrong"), admit(archive, "B2", "Right", date="20230101")
    corrections.move_study(archive.database, TESTER, wrong.id, right.patient_key)
    assert listed(archive, "417") == set() and lab_row(archive, "417") == "unmatched"
    assert viewers(archive, "417") == {"Wrong"} and viewers(archive, "b2") == {"Wrong", "Right"}


def test_the_trail_keeps_people_apart_and_knows_an_id_that_nobody_has(archive):
    north = admit(archive, "00417", "North", IssuerOfPatientID="N")
    south = admit(archive, "00417", "South", IssuerOfPatientID="S")
    client, headers = create_app(archive).test_client(), bearer(archive)
    for _ in "both on file", "one deleted":
        assert "Choose one" in viewers(archive, "417", status=1)
        for exam in north, south:
            assert viewers(archive, "417", "--key", exam.patient_key) == {exam.patient_name}
        for path in "/api/v1/audit", "/api/v1/audit.csv":
            answers = [client.get(f"{path}?patient={n}", headers=headers) for n in (417, 418)]
            assert [answer.status_code for answer in answers] == [400, 404]
        if listed(archive, "South"):
            deletion.delete_patient(archive, TESTER, south.patient_key)
    assert "No patient has this ID" in viewers(archive, "418", status=1)


def test_a_command_never_acts_on_a_guess(archive, tmp_path):
    padded, old = admit(archive, "00417", "Padded"), admit(archive, "TMP-7", "Old")
    heir = admit(archive, "B2", "Heir")
    corrections.merge_patients(archive.database, TESTER, old.patient_key, heir.patient_key)
    (picture := tmp_path / "still.jpg").write_bytes(encode_jpeg(rendered(0)))

    def run(*arguments, status=1):
        return haustra(archive.settings, *arguments, status=status)

    assert "Padded" in run("patient", "show", "417", status=0)
    for typed in "417", "TMP-7", "b2":
        assert "exactly" in run("patient", "delete", typed, "--yes")
        assert "exactly" in run("patient", "correct", typed, "--sex", "F")
        assert "exactly" in run("patient", "merge", "00417", "--into", typed, "--yes")
    found = (
        create_app(archive)
        .test_client()
        .get("/api/v1/patients?patient_id=417", headers=bearer(archive))
        .json
    )
    assert (found["items"], [one["key"] for one in found["similar"]]) == ([], [padded.patient_key])
    assert "another spelling" in run("import", picture, "--patient-id", "417")
    run("import", picture, "--patient-id", "417", "--new-patient", status=0)

    assert "Several" in run("patient", "delete", "417", "--yes")
    assert "another ID" in run("patient", "delete", "417", "--key", heir.patient_key, "--yes")
    run("patient", "delete", "00417", "--yes", status=0)
    run("patient", "delete", "tmp7", "--key", heir.patient_key, "--yes", status=0)
    assert [exam.patient_id for exam in read(archive, lookup.list_studies, limit=9)] == ["417"]


def test_imported_pictures_split_no_patient_in_two(embedded, tmp_path):
    def run(*arguments, status=0):
        return haustra(embedded.settings, "import", picture, *arguments, status=status)

    (picture := tmp_path / "1.jpg").write_bytes(encode_jpeg(rendered(0)))
    temporary = admit(embedded, "TMP-7", "Unnamed")
    heir = admit(embedded, "00417", "Named", IssuerOfPatientID="NORTH")
    corrections.merge_patients(embedded.database, TESTER, temporary.patient_key, heir.patient_key)
    for typed in ["TMP-7"], ["00417"], ["00417", "--issuer", "North"]:
        assert "--new-patient" in run("--patient-id", *typed, status=1)
    run("--patient-id", "00417", "--issuer", "NORTH")
    assert [one.exams for one in read(embedded, patient_details.people_with, "00417")] == [3]
    run("--patient-id", "00417", "--issuer", "SOUTH")
    assert [one.exams for one in read(embedded, patient_details.people_with, "00417")] == [3, 1]


def test_a_date_in_the_worklist_is_not_taken_for_an_id(embedded):
    admit(embedded, "1512024", "Numbered", date="20200101")
    admit(embedded, "0020240116", "Padded", date="20200101")
    admit(embedded, "P2", "Dated")
    client, headers = create_app(embedded).test_client(), bearer(embedded)
    page = client.get("/?q=15/1/2024", headers=headers).text
    assert "Dated" in page and "Numbered" not in page
    assert "Padded" in client.get("/?q=20240116", headers=headers).text


def store_as_first_release(connection):
    """00417 is on file less one exam. Its namesake and 0099 were deleted, and #30077 opted out."""
    command.upgrade(configuration(connection), "0001")
    tables = sa.MetaData()
    tables.reflect(connection)

    def add(name, **values):
        table = tables.tables[name]
        texts = {column.name: "" for column in table.c if isinstance(column.type, sa.Text)}
        return connection.execute(table.insert(), texts | values).inserted_primary_key[0]

    def event(actor, action, uid, detail=""):
        who = {"kind": "user", "actor": actor, "action": action, "detail": detail}
        key = add("audit_events", at=1.0, exam_count=1, study_uid=uid, **who)
        add("audit_exams", event_id=key, study_uid=uid)

    add("studies", patient_id=add("patients", identifier="00417", held=False), uid="1.0")
    add("patients", identifier="30077", held=False)
    add("opt_outs", identifier="#30077", folded="#30077", at=1.0)
    event("Kept", "view", "1.0")
    for uid, identifier, name, what in [
        ("1.1", "00417", "Exam", "an exam"),
        ("1.2", "00417", "Namesake", "a patient"),
        ("1.3", "0099", "Gone", "a patient"),
    ]:
        event(name, "view", uid)
        event("admin", "delete", uid, f"{what}, 1 objects")
        [digest] = audit_log.patient_digests(connection, [identifier])
        add("audit_patients", digest=digest, study_uid=uid)


def test_what_the_first_release_stored_is_still_found(urls, tmp_path):
    settings = Settings(data=tmp_path, **urls())
    with (database := Database(settings)).write() as connection:
        store_as_first_release(connection)
    database.engine.dispose()
    archive = open_archive(settings)
    assert viewers(archive, "99") == {"Gone"}
    assert "-2 (deleted), 1" in viewers(archive, "417", status=1)
    assert viewers(archive, "417", "--key", 1) == {"Kept", "Exam"}
    assert viewers(archive, "417", "--key", -2) == {"Namesake"}
    assert "yes" in haustra(settings, "opt-out", "list")
    archive.database.engine.dispose()


@pytest.mark.slow
def test_the_audit_page_asks_which_patient_is_meant(embedded):
    for name in "North", "South":
        admit(embedded, "00417", name, IssuerOfPatientID=name)
    with served(create_app(embedded)) as url, chromium() as browser:
        page = browser.new_context(extra_http_headers=bearer(embedded)).new_page()
        page.goto(f"{url}/audit?patient=418")
        expect(page.get_by_role("alert")).to_contain_text("No patient has this ID")
        page.get_by_label("Patient ID").fill("417")
        page.get_by_role("button", name="Filter").click()
        expect(page.get_by_role("alert")).to_contain_text("Several patients")
        page.get_by_role("link", name="Show their events").last.click()
        expect(page.locator("p[role=status]")).to_contain_text("00417 (South)")
        expect(page.locator("table")).to_contain_text("South")
        expect(page.locator("table")).not_to_contain_text("North")

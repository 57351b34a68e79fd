"""An edit that was made on what has since changed is refused, and the later change stands."""

import pytest
from playwright.sync_api import expect

from harness.browser import chromium
from harness.in_process import put
from harness.lesions import exam, lesion, read, write
from harness.records import ANNA, BRUNO, all_rows, still
from harness.web import TESTER, add_user, app_with, bearer, served
from haustra import accounts, lesions
from haustra.accounts import Changes, Principal, Role, TokenKind
from haustra.lesions import Region
from haustra.lifecycle import corrections, patient_details
from haustra.lifecycle.patient_details import Details

BOX = {"x": 4, "y": 8, "width": 20, "height": 20}


@pytest.fixture
def api(archive):
    client = app_with(archive).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = bearer(archive)["Authorization"]
    return client


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, embedded):
    link = accounts.issue_token(embedded.database, Principal("doctor", Role.ADMIN), TokenKind.LINK)
    with served(app_with(embedded)) as url, browser.new_context(base_url=url) as context:
        assert context.request.get(f"/login/{link}").ok
        yield context.new_page()


def records(archive):
    kept = "lesions", "lesion_frames", "patients", "studies", "users"
    return {name: rows for name, rows in all_rows(archive).items() if name in kept}


def test_each_edit_of_a_lesion_outdates_every_other(archive, api):
    instance = exam(archive, "A")
    url = f"/api/v1/lesions/{lesion(archive, instance).id}"
    frame = f"{url}/instances/{instance.sop_instance_uid}/frames/1"
    earlier = lesion(archive, exam(archive, "B", date="20200101"))
    edits = [
        lambda seen: api.patch(url, json={"note": "Flat", "revision": seen}),
        lambda seen: api.put(f"{frame}?revision={seen}", json={"region": BOX}),
        lambda seen: api.post(f"{url}/links?revision={seen}", json={"lesion_id": earlier.id}),
        lambda seen: api.delete(f"{url}/links?revision={seen}"),
        lambda seen: api.delete(f"{frame}?revision={seen}"),
        lambda seen: api.delete(f"{url}?revision={seen}"),
    ]
    for edit in edits[:-1]:
        seen = api.get(url).json["revision"]
        assert edit(seen).json["revision"] > seen
        before = records(archive)
        assert [other(seen).status_code for other in edits] == [409] * len(edits)
        assert records(archive) == before
    assert edits[-1](api.get(url).json["revision"]).status_code == 204


def test_patients_and_users_have_revisions_in_the_api(archive, api):
    put(archive, still(ANNA, "a", PatientSex="")), put(archive, still(BRUNO, "b"))
    add_user(archive)
    anna = api.get("/api/v1/patients/1").json["revision"]
    [doctor] = api.get("/api/v1/users").json["items"]
    put(archive, still(ANNA, "c", PatientSex="F"))  # What an object fills in is a change too.
    assert api.patch("/api/v1/users/doctor", json={"role": "researcher"}).status_code == 200

    before = records(archive)
    stale = [
        api.patch("/api/v1/patients/1", json={"sex": "", "revision": anna}),
        api.post("/api/v1/patients/1/merge", json={"into": 2, "revision": anna}),
        api.post("/api/v1/patients/2/merge", json={"into": 1, "into_revision": anna}),
        api.post("/api/v1/exams/2/move", json={"to": 1, "to_revision": anna}),
        api.delete(f"/api/v1/patients/1?revision={anna}"),
        api.patch("/api/v1/users/doctor", json={"role": "admin", "revision": doctor["revision"]}),
        api.delete(f"/api/v1/users/doctor?revision={doctor['revision']}"),
    ]
    assert [one.status_code for one in stale] == [409] * len(stale)
    assert records(archive) == before

    anna = api.get("/api/v1/patients/1").json["revision"]
    assert api.patch("/api/v1/patients/1", json={"sex": "O", "revision": anna}).json["sex"] == "O"


@pytest.mark.slow
def test_a_lesions_open_form_does_not_remove_a_later_box(embedded, page):
    instance = exam(embedded, "A")
    marked = lesion(embedded, instance)
    page.goto(f"/exams/{instance.exam_id}")
    page.get_by_role("button", name="Edit lesion 1").click()
    page.get_by_label("Note").fill("Flat")
    boxed = write(embedded, lesions.add_frame, marked.id, instance.frame(1), Region(**BOX))
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#lesion-form [role=alert]")).to_contain_text("has changed")
    assert read(embedded, lesions.find_lesion, marked.id) == boxed

    # The form now has the box, and still what was typed.
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#lesion")).to_be_hidden()
    saved = read(embedded, lesions.find_lesion, marked.id)
    assert (saved.note, saved.frames) == ("Flat", boxed.frames)


@pytest.mark.slow
def test_a_patients_open_form_does_not_undo_a_later_correction(embedded, page):
    put(embedded, still(ANNA, "a"))
    page.goto("/patients/1")
    corrections.correct_patient(embedded.database, TESTER, 1, Details(birth_date="1947-11-03"))
    for typed, said in ("a\\b", "backslash"), ("Quillfeather^Anne", "has changed"):
        page.get_by_label("Name", exact=True).fill(typed)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("alert")).to_contain_text(said)

    expect(page.get_by_label("Born")).to_have_value("19471103")
    page.get_by_label("Name", exact=True).fill("Quillfeather^Anne")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("saved.")).to_be_visible()
    person = read(embedded, patient_details.find_person, 1)
    assert (person.patient_name, person.birth_date) == ("Quillfeather^Anne", "19471103")


@pytest.mark.slow
def test_setting_an_expiry_does_not_restore_a_role(embedded, page):
    def set_expiry():
        page.get_by_role("button", name="Change nurse").click()
        page.get_by_role("dialog").get_by_label("Expires in days").fill("30")
        page.get_by_role("button", name="Save").click()

    add_user(embedded, "nurse")
    page.goto("/accounts")
    accounts.change_user(embedded.database, TESTER, "nurse", Changes(role=Role.RESEARCHER))
    set_expiry()
    expect(page.get_by_role("alert")).to_contain_text("has changed")

    # A new user of this name may come to have the revision that the form holds.
    accounts.remove_user(embedded.database, TESTER, "nurse")
    add_user(embedded, "nurse")
    accounts.change_user(embedded.database, TESTER, "nurse", Changes(days=5))
    set_expiry()
    expect(page.get_by_text("saved.")).to_be_visible()
    assert [user.role for user in accounts.all_users(embedded.database)] == [Role.CLINICIAN]


@pytest.mark.slow
def test_an_open_review_does_not_release_a_namesake_who_came_later(embedded, page):
    for born in "19470311", "19480311":
        put(embedded, still(ANNA | {"PatientBirthDate": born}, born))
    page.goto("/review")
    put(embedded, still(ANNA | {"PatientBirthDate": "19490311"}, "third"))
    page.get_by_role("button", name="Different people").click()
    expect(page.get_by_text("has changed")).to_be_visible()
    assert read(embedded, patient_details.find_person, 3).held

"""An admin's review, which stands between an export and its researcher."""

import hashlib
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from pyarrow import parquet

from harness.browser import chromium
from harness.clinic import mark
from harness.export_unit import API, ZED, Unit
from harness.exporting import PROJECT, embedded_only, fill, patient_in, patient_of, work_next
from harness.in_process import put
from harness.objects import image, rendered
from harness.web import TESTER, events, routes, served
from haustra import accounts
from haustra.accounts import Principal, Role, TokenKind
from haustra.db.schema import exports
from haustra.export import contact_sheets, projects, sweep
from haustra.export.drops import DROPPED
from haustra.export.gallery import DUPLICATE
from haustra.lifecycle import deletion
from haustra_server.viewer import exports as pages

pytestmark = pytest.mark.slow

PAGE = np.full((96, 96, 3), 250, np.uint8)


@pytest.fixture
def unit(archive):
    """With a fourth frame, which the cleaner holds back."""
    unit = Unit(archive)
    fill(archive, image(PAGE, "zed", 3, **ZED))
    return unit


def listed(unit, address, **asked):
    return unit.admin.get(f"{address}/review", query_string=asked).json["items"]


def choose(unit, address, frame, keep):
    return unit.admin.put(f"{address}/review/{frame['frame_id']}", json={"keep": keep})


def downloaded(unit, address):
    with ZipFile(BytesIO(unit.researcher.get(f"{address}/download").data)) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def table(files, name):
    return parquet.read_table(BytesIO(files[f"{name}.parquet"])).to_pylist()


def test_no_route_gives_a_researcher_anything_of_an_export_in_review(unit):
    address = unit.in_review()
    export = unit.researcher.get(address).json
    assert (export["state"], export["downloadable"], export["sha256"]) == ("in_review", False, None)
    frame = listed(unit, address, held_back=False)[0]["frame_id"]
    true = {"export": export["id"], "frame_id": frame}
    answers = {
        rule.endpoint: unit.researcher.open(path, method=method).status_code
        for rule, method, path in routes(unit.app, lambda _, name: true.get(name, 1))
        if "export" in rule.arguments and not rule.endpoint.endswith("cancel")
    }
    assert [route for route, status in answers.items() if status < 400] == ["exports.follow"]
    assert (answers["exports.fetch"], answers["exports.release"]) == (409, 403)
    picture = {"image": (BytesIO(unit.admin.get(f"{address}/review/{frame}/image.png").data), "a")}
    assert unit.researcher.post(f"{address}/search", data=picture).status_code == 409
    like = {"project": PROJECT, "cohort": {"similar_to": frame}}
    assert unit.researcher.post(f"{API}/exports/count", json=like).status_code == 404
    assert unit.client(Role.CLINICIAN, "doc").post(f"{address}/release").status_code == 403

    assert unit.release(address) == unit.release(address) == "done"
    assert len(unit.manifest(address)) == 3
    assert unit.researcher.post(f"{API}/exports/count", json=like).status_code == 200
    assert not list(unit.archive.settings.data.glob("exports/*/files"))


def test_all_that_leaves_agrees_with_the_admins_choices(unit, monkeypatch):
    def no_cleaner(*_):
        raise AssertionError("What was reviewed is not cleaned again")

    mark(unit.archive, unit.zed, histology="adenoma")
    address = unit.researcher.post(f"{API}/exports", json={"dicom": True}).location
    work_next(unit.archive)
    frames = listed(unit, address)
    doubts = [frame["doubt"] for frame in frames]
    assert doubts == sorted(set(doubts), reverse=True) and len(frames) == 4
    assert listed(unit, address, limit=2, offset=1) == frames[1:3]
    [held], (dropped, *others) = (listed(unit, address, held_back=one) for one in (True, False))
    assert not held["keep"] and dropped["keep"]
    for frame, keep in (others[0], False), (dropped, False), (held, True), (others[0], True):
        assert choose(unit, address, frame, keep).json == frame | {"keep": keep}
    seen = {
        frame["frame_id"]: unit.admin.get(f"{address}/review/{frame['frame_id']}/image.png").data
        for frame in (held, *others)
    }

    assert unit.release(address) == "queued"
    assert unit.researcher.get(f"{address}/download").status_code == 409
    assert choose(unit, address, dropped, True).status_code == 409
    on_sheets, add = [], contact_sheets.ContactSheets.add
    monkeypatch.setattr(
        contact_sheets.ContactSheets, "add", lambda *a: (on_sheets.append(a[1]), add(*a))
    )
    work_next(unit.archive, no_cleaner)

    export, files = unit.researcher.get(address).json, downloaded(unit, address)
    manifest = table(files, "manifest")
    assert {row["frame_id"]: files[row["image"]] for row in manifest} == seen
    assert set(on_sheets) == set(seen) and export["exported"] == 3
    assert len(np.load(BytesIO(files["features/embedding.npy"]))) == 3
    assert sum(name.endswith(".dcm") for name in files) == 3
    gone = dropped["frame_id"]
    assert [(row["frame_id"], row["reason"]) for row in table(files, "left_out")] == [
        (gone, DROPPED)
    ]
    naming = {name for name, data in files.items() if gone.encode() in name.encode() + data}
    assert naming == {"left_out.csv", "left_out.parquet"}
    assert f"| 1 | {DROPPED} |".encode() in files["README.md"]
    assert b"restored 1 of" in files["README.md"]
    sums = dict(line.split()[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sums == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    whole = unit.researcher.get(f"{address}/download").data
    assert (hashlib.sha256(whole).hexdigest(), len(whole)) == (export["sha256"], export["size"])

    browsed = unit.researcher.get(f"{address}/frames").json["items"]
    assert {frame["frame_id"] for frame in browsed} == set(seen)
    assert unit.researcher.get(f"{address}/frames/{gone}/preview.jpg").status_code == 404
    like = {"cohort": {"similar_to": gone}}
    assert unit.researcher.post(f"{API}/exports/count", json=like).status_code == 404
    details = [event.detail for event in events(unit.archive, patient=ZED["PatientID"])]
    name = f"export {export['id']}"
    assert f"review of {name}" in details and f"{name}: kept frame {held['frame_id']}" in details
    assert f"{name} released: 1 frames dropped, 1 restored" in details


def test_a_dropped_frame_stays_dropped_in_other_exports_until_an_admin_keeps_it(unit):
    def dropped_in(address):
        frames = listed(unit, address, held_back=False)
        return [frame["frame_id"] for frame in frames if not frame["keep"]]

    first, meanwhile = unit.in_review(), unit.in_review()
    frame = listed(unit, first, held_back=False)[0]
    choose(unit, first, frame, False)
    assert dropped_in(meanwhile) == [frame["frame_id"]]
    for address in first, meanwhile:
        unit.admin.post(f"{address}/cancel")

    later = unit.in_review()
    assert dropped_in(later) == [frame["frame_id"]]
    unit.release(later)
    work_next(unit.archive)
    assert frame["frame_id"] not in {row["frame_id"] for row in unit.manifest(later)}
    unreviewed = unit.admin.post(f"{API}/exports", json={"project": "mine"}).location
    work_next(unit.archive)
    assert unit.admin.get(unreviewed).json["exported"] == 2

    choose(unit, last := unit.in_review(), frame, True)
    unit.admin.post(f"{last}/cancel")
    assert dropped_in(unit.in_review()) == []


@embedded_only
def test_the_checksum_is_only_ever_of_a_download_that_was_released(unit):
    repacked = unit.in_review()
    choose(unit, repacked, listed(unit, repacked, held_back=False)[0], False)
    unit.release(repacked)
    unit.admin.post(f"{repacked}/cancel")
    assert unit.researcher.get(repacked).json["sha256"] is None

    choose(unit, released := unit.in_review(), listed(unit, released, held_back=False)[0], True)
    unit.release(released)
    whole = unit.researcher.get(f"{released}/download").data
    unit.admin.post(f"{released}/cancel")
    assert unit.researcher.get(released).json["sha256"] == hashlib.sha256(whole).hexdigest()


@embedded_only
def test_dropping_a_frame_does_not_let_its_unseen_duplicate_out(unit):
    fill(unit.archive, image(0, "copy", PatientID=patient_in("test")))
    address = unit.in_review()
    for frame in listed(unit, address, held_back=False):
        choose(unit, address, frame, False)
    unit.release(address)
    work_next(unit.archive)
    files = downloaded(unit, address)
    assert table(files, "manifest") == []
    assert DUPLICATE in [row["reason"] for row in table(files, "left_out")]


@pytest.mark.parametrize("state", ["withdrawn", "deleted", "expired", "cancelled"])
def test_an_export_that_ends_in_review_is_cleared_and_never_counts_as_having_left(unit, state):
    address = unit.in_review()
    if state == "withdrawn":
        assert unit.opt_out()["exports_withdrawn"] == 1
    elif state == "deleted":
        deletion.delete_patient(unit.archive, TESTER, patient_of(unit.archive, unit.zed))
    elif state == "cancelled":
        unit.admin.post(f"{address}/cancel")
    else:
        with unit.archive.database.write() as connection:
            connection.execute(exports.update().values(expires_at=1))
    assert unit.admin.post(f"{address}/release").status_code == 410
    sweep(unit.archive)
    assert unit.state(address) == state.replace("deleted", "withdrawn") and unit.is_cleared()
    ended = unit.researcher.get(address).json
    assert (ended["released_at"], ended["sha256"]) == (None, None)
    past = unit.admin.get(f"{API}/opt-outs/exports", query_string={"patient_id": ZED["PatientID"]})
    assert past.json["items"] == []


@embedded_only
def test_an_export_is_not_released_before_it_can_be_seen_and_is_kept_from_its_release(unit):
    address = unit.start()
    assert unit.admin.post(f"{address}/release").status_code == 409
    work_next(unit.archive)
    waiting = unit.researcher.get(address).json
    unit.release(address)
    done = unit.researcher.get(address).json
    assert done["released_at"] < done["expires_at"] < waiting["expires_at"]


@embedded_only
def test_an_admins_export_reaches_a_researcher_only_through_a_review(unit):
    own, theirs = (
        unit.admin.post(f"{API}/exports", json={"project": name}).location
        for name in ("mine", PROJECT)
    )
    work_next(unit.archive)
    work_next(unit.archive)
    assert unit.admin.get(f"{own}/download").status_code == 200
    assert unit.state(theirs) == "in_review"
    projects.give(unit.archive.database, TESTER, "mine", "t")
    assert unit.researcher.get(f"{own}/download").status_code == 404
    assert len(unit.researcher.get(f"{API}/exports").json["items"]) == 1


def test_an_admin_needs_no_review_in_another_admins_project(unit):
    order = {"project": "shared"}
    first = unit.admin.post(f"{API}/exports", json=order).location
    unit.admin.post(f"{first}/cancel")
    colleague = unit.client(Role.ADMIN, "bo")
    address = colleague.post(f"{API}/exports", json=order).location
    work_next(unit.archive)
    assert colleague.get(f"{address}/download").status_code == 200


def test_an_export_is_withdrawn_once_a_part_of_it_proves_to_be_opted_out(unit):
    address = unit.finished()
    assert unit.opt_out("55210")["exports_withdrawn"] == 0
    put(unit.archive, image(3, "zed", 3, **ZED | {"PatientID": "55210"}))
    assert unit.researcher.get(f"{address}/download").status_code == 410
    assert unit.state(address) == "withdrawn" and unit.is_cleared()


def test_browsing_and_searching_an_export_is_in_its_patients_trails(unit):
    address = unit.finished()
    [frame] = (row["frame_id"] for row in unit.manifest(address) if row["position"] == 2)

    def seen_by_researcher(patient):
        trail = events(unit.archive, patient=patient)
        return [event.action for event in trail if event.detail.startswith("de-identified")]

    unit.researcher.get(f"{address}/frames/{frame}/preview.jpg")
    assert seen_by_researcher(ZED["PatientID"]) == ["view"]
    assert seen_by_researcher(patient_in("train", 1)) == []
    unit.researcher.get(f"{address}/frames")
    unit.researcher.get(f"{address}/frames/{frame}/similar?scope=others&quality=any")
    assert seen_by_researcher(ZED["PatientID"]) == ["view", "view", "search"]
    assert seen_by_researcher(patient_in("train", 1)) == ["view", "search"]


@embedded_only
def test_a_researcher_pages_through_a_released_export(unit, monkeypatch):
    monkeypatch.setattr(pages, "_FRAMES_A_PAGE", 2)
    page = unit.finished().removeprefix(API) + "/frames"
    assert f'href="{page}?page=1"' in unit.researcher.get(page).text


@embedded_only
def test_an_admin_reviews_and_releases_in_the_viewer(unit, monkeypatch):
    monkeypatch.setattr(pages, "_REVIEWED_A_PAGE", 3)
    fill(unit.archive, image(rendered(3, size=800), "zed", 4, **ZED))
    address = unit.in_review()
    offered = [frame["frame_id"] for frame in listed(unit, address, held_back=False)]
    link = accounts.issue_token(unit.archive.database, Principal("al", Role.ADMIN), TokenKind.LINK)
    with served(unit.app) as url, chromium() as browser:
        page, errors = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{url}/login/{link}")
        page.goto(f"{url}/exports")
        page.get_by_role("link", name="Review and release").click()
        frames = page.locator(".proofs li")
        expect(frames).to_contain_text(offered[:3])
        page.wait_for_load_state()
        sizes = "pictures => pictures.map((one) => [one.width, one.naturalWidth])"
        assert all(shown >= own > 0 for shown, own in frames.locator("img").evaluate_all(sizes))
        frames.first.get_by_role("button", name="Drop").click()
        expect(frames.first).to_contain_text("Dropped")
        expect(page.locator("#summary")).to_contain_text("3 frames will leave")
        found = Axe().run(page)
        assert not found.violations_count, found.generate_report()
        page.get_by_role("link", name="Next").click()
        expect(frames).to_contain_text(offered[3:])
        page.get_by_role("link", name="Held back (1)").click()
        page.get_by_role("button", name="Restore").click()
        expect(frames).to_contain_text("Restored")
        page.get_by_role("button", name="Release…").click()
        expect(page.get_by_role("dialog")).to_contain_text("4 frames will leave. 1 dropped")
        page.get_by_role("button", name="Release the export").click()
        expect(page.locator(".standing")).to_contain_text("Queued")
        assert errors == []
    work_next(unit.archive)
    left = {row["frame_id"] for row in unit.manifest(address)}
    assert len(left) == 4 and offered[0] not in left

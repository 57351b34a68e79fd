"""What a page says is so, and stays so while the archive changes under it. In Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from pydicom.encaps import encapsulate

from harness.browser import chromium, log_in
from harness.clinic import STRANGER, YAMADA, exam, key, lesions_of, mark, stored, view
from harness.in_process import drain, indexed, put
from harness.objects import image
from harness.videos import SCENE, scenes, video
from harness.web import TESTER, served
from haustra.catalog.lookup import find_study
from haustra.errors import InvalidInputError
from haustra.features.image_files import encode_jpeg
from haustra.jobs import heartbeats
from haustra.lifecycle import corrections, deletion
from haustra.lifecycle.patient_details import Details
from haustra.search import query_images
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

PATIENCE_MS = 120_000
OWN, OTHERS = "[data-group=own]", "[data-group=others]"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def urls():
    return dict


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(archive, browser, monkeypatch):
    """An admin's. What a request asks of a worker is done at once, and all else by `indexed`."""
    with served(create_app(archive)) as url, ThreadPoolExecutor(1) as worker:
        monkeypatch.setattr(query_images, "_require_worker", lambda _: None)
        monkeypatch.setattr(archive.waker, "wake", lambda: None)
        waited_for = query_images._wait

        def work_and_wait(*arguments):
            worker.submit(drain, archive).result()
            waited_for(*arguments)

        monkeypatch.setattr(query_images, "_wait", work_and_wait)
        context = browser.new_context(base_url=url, viewport={"width": 1440, "height": 900})
        context.set_default_timeout(PATIENCE_MS)
        log_in(context, SimpleNamespace(archive=archive, url=url))
        opened, errors = context.new_page(), []
        opened.on("pageerror", errors.append)
        yield opened
        context.close()
        assert errors == []


@pytest.fixture
def today(archive):
    """A frame that the patient's prior shows too, where it is an adenoma."""
    [prior] = exam("prior", YAMADA, "20220304", view(0))
    [frame] = exam("today", YAMADA, "20240403", view(0, 1))
    indexed(archive, prior, frame)
    mark(archive, prior, histology="adenoma")
    return frame


def exam_of(archive, dataset):
    with archive.database.read() as connection:
        return find_study(connection, stored(archive, dataset).exam_id)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def accessible(page):
    found = Axe().run(page, options={"resultTypes": ["violations"]})
    assert not found.violations_count, found.generate_report()


def damaged(name, patient, date):
    [dataset] = exam(name, patient, date, view(2))
    dataset.PixelData = encapsulate([encode_jpeg(view(2))[:300]])
    return dataset


@pytest.mark.parametrize("second_thought", ["Wrong match", "Take back my verdict"])
def test_a_changed_verdict_ends_the_link_and_its_histology(page, archive, today, second_thought):
    page.goto(f"/frames/{key(archive, today)}")
    page.locator(f"{OWN} .card").click()
    button(page, "Same lesion").click()
    button(page, "Mark as a lesion, and link").click()
    expect(page.locator(".sides")).to_contain_text("Same site on 4 Mar 2022: Adenoma")
    button(page, second_thought).click()
    expect(page.locator(".verdict")).to_contain_text("no longer linked")
    expect(page.locator(".sides")).not_to_contain_text("Same site")
    assert lesions_of(archive, today)[0].linked == ()
    accessible(page)


def test_compare_checks_a_paused_frame_as_its_card_did(page, archive, monkeypatch):
    facts = YAMADA | {"StudyDate": "20220304"}
    clip = video(scenes(), 3 * SCENE, **facts)
    indexed(archive, clip, image(1, "earlier", **YAMADA, StudyDate="20200101"))
    page.goto(f"/frames/{stored(archive, clip).id}-{SCENE + 14}")
    expect(page.locator("#remarks")).to_contain_text("Between key frames")
    card = page.locator(f"{OWN} .card")
    points = re.search(r"\d+ surface points line up", card.inner_text())[0]
    card.click()
    expect(page.locator(".verdict")).to_contain_text(points)
    expect(page.locator(".points path").first).to_be_attached()

    monkeypatch.undo()
    page.reload()
    expect(page.locator(".verdict")).to_contain_text("not checked. No worker is running")


def test_the_timeline_and_the_whole_exams_results_follow_the_archive(page, archive, today):
    page.goto(f"/frames/{key(archive, today)}?subject=exam")
    expect(page.locator(f"{OWN} .card")).to_have_count(1)

    [older] = exam("older", YAMADA, "20200101", view(1))
    put(archive, older)
    expect(page.locator(".timeline a")).to_have_count(3)
    expect(page.locator("#results")).to_contain_text("1 object of this patient is still waiting")
    indexed(archive, *exam("today", YAMADA, "20240403", view(1, 1), first=2))
    expect(page.locator(f"{OWN} > ol .card", has_text="1 Jan 2020")).to_be_visible()
    expect(page.locator("#results")).not_to_contain_text("still waiting")
    token = page.locator("[name=csrf-token]").get_attribute("content")
    page.request.post(
        f"/frames/{key(archive, older)}/lesions/new",
        form={"csrf_token": token, "histology": "carcinoma", "shown": "frame"},
    )
    expect(page.locator(".timeline")).to_contain_text("Carcinoma")
    expect(page.locator(OWN)).to_contain_text("Carcinoma")

    indexed(archive, *exam("zed", STRANGER, "20230101", view(1)))
    expect(button(page, "Search again")).to_be_visible()
    accessible(page)
    button(page, "Search again").click()
    expect(page.locator(f"{OTHERS} .card")).to_have_count(1)
    expect(button(page, "Search again")).to_be_hidden()


def test_an_open_page_never_shows_one_patients_history_under_anothers_name(page, archive, today):
    [theirs] = exam("zed", STRANGER, "20190101", view(0))
    indexed(archive, theirs, *exam("today", YAMADA, "20240403", view(0, 2), first=2))
    name, database = page.get_by_role("heading", level=1), archive.database
    ours, zed = exam_of(archive, today), exam_of(archive, theirs).patient_key
    # A hidden page has no pulse, so only the request for the next frame can notice.
    page.add_init_script("Object.defineProperty(document, 'hidden', { get: () => !window.seen })")
    page.goto(f"/frames/{key(archive, today)}")
    expect(page.locator(OWN)).to_contain_text("4 Mar 2022")
    corrections.move_study(database, TESTER, ours.id, zed)
    page.keyboard.press("ArrowRight")
    expect(page.locator(OWN)).to_contain_text("1 Jan 2019")
    assert name.inner_text() == "Quixley, Zed"
    expect(page.get_by_role("alert")).to_contain_text("filed under another patient")
    expect(page.locator(".timeline")).not_to_contain_text("4 Mar 2022")

    page.evaluate("window.seen = true")
    corrections.correct_patient(database, TESTER, zed, Details(patient_name="Quixley^Zelda"))
    expect(name).to_have_text("Quixley, Zelda")

    page.locator(f"{OWN} .card").click()
    expect(page.locator(".sides")).to_contain_text("This patient")
    page.evaluate("window.seen = true")
    corrections.merge_patients(database, TESTER, zed, ours.patient_key)
    expect(name).to_have_text("山田, 太郎")

    page.wait_for_load_state()
    page.evaluate("window.seen = true")
    deletion.delete_patient(archive, TESTER, ours.patient_key)
    expect(name).to_have_text("Not Found")


def test_what_could_not_be_searched_is_not_called_absent(page, archive):
    [frame] = exam("today", YAMADA, "20240403", view(0))
    indexed(archive, frame, damaged("prior", YAMADA, "20220304"), *exam("?", YAMADA, "", view(0)))
    put(archive, exam("twin", YAMADA, "20200101", view(0))[0], issuer="NORTH")
    page.goto(f"/frames/{key(archive, frame)}")
    results = page.locator("#results")
    expect(results).to_contain_text("1 object of this patient could not be indexed")
    expect(results).to_contain_text("1 exam of this patient has no date or time")
    expect(results).to_contain_text("Another record has this patient's ID")
    expect(results).not_to_contain_text("has no earlier exam")


def test_a_damaged_frame_troubles_the_status_until_it_is_dismissed_or_deleted(page, archive):
    indexed(archive, damaged("one", YAMADA, "20220304"), damaged("two", STRANGER, "20230101"))

    def condition():
        with archive.database.write() as connection:
            heartbeats.beat(connection, heartbeats.WorkerState("one", "cpu", None, None))
        page.goto("/status")
        return page.get_by_label("Condition").inner_text()

    assert "All is working" not in condition() and "2 objects could not be indexed" in condition()
    page.goto("/review")
    accessible(page)
    page.locator("#failed tr", has_text="Quixley").get_by_text("Delete…").click()
    button(page, "Delete the object").click()
    expect(page.get_by_text("Deleted 1 object.")).to_be_visible()
    button(page, "Dismiss").click()
    expect(page.locator("#dismissed")).to_contain_text("山田")
    expect(page.locator("#failed tr")).to_have_count(0)
    accessible(page)
    assert "All is working" in condition() and "1 dismissed" in condition()


def test_a_lesion_is_renumbered_for_a_merge(page, archive):
    [ours] = exam("split", YAMADA, "20240403", view(0))
    [theirs] = exam("split", STRANGER, "20240403", view(1), first=2)
    indexed(archive, ours, theirs)
    mark(archive, ours), mark(archive, theirs)
    keys = exam_of(archive, theirs).patient_key, exam_of(archive, ours).patient_key
    with pytest.raises(InvalidInputError, match="another number"):
        corrections.merge_patients(archive.database, TESTER, *keys)
    page.goto(f"/frames/{key(archive, theirs)}")
    button(page, "Edit lesion 1").click()
    page.get_by_label("Number").fill("2")
    button(page, "Save").click()
    expect(button(page, "Edit lesion 2")).to_be_visible()
    corrections.merge_patients(archive.database, TESTER, *keys)
    assert [lesion.number for lesion in lesions_of(archive, ours)] == [1, 2]

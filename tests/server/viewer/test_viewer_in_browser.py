"""Each of the clinician's tasks, in Chromium against a running server."""

import base64
import re
from io import BytesIO

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect
from pydicom.encaps import encapsulate

from harness.browser import chromium, log_in
from harness.clinic import MARKUP, SCRIPT, SIDE, YAMADA, Clinic, exam, key, lesions_of, mark, view
from harness.deployment import Deployment
from harness.in_process import put
from harness.objects import multi_frame
from harness.processes import wait_until
from haustra.features.image_files import encode_jpeg

pytestmark = pytest.mark.slow

PATIENCE_MS = 120_000
"""Only ends a test that would hang."""
WCAG_AA = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
OWN, OTHERS = "[data-group=own] .card", "[data-group=others] .card"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def clinic():
    return Clinic.make()


@pytest.fixture(scope="module")
def site(clinic, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("viewer")) as deployment:
        deployment.start().store(*clinic.datasets)
        deployment.settle()
        clinic.mark_lesions(deployment.archive)
        yield deployment
        for private in "山田", "00417", "Quixley", "QZ-90210":
            assert private not in deployment.log


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def complaints():
    """What the browser held against the pages. A test takes out those that it provoked."""
    heard = []
    yield heard
    assert heard == []


@pytest.fixture
def open_page(browser, site, complaints):
    def heed(message):
        if message.type == "error":
            complaints.append(message.text)

    def opened(width=1440, height=900, **options):
        size = {"width": width, "height": height}
        context = browser.new_context(base_url=site.url, viewport=size, **options)
        context.set_default_timeout(PATIENCE_MS)
        log_in(context, site)
        page = context.new_page()
        page.on("console", heed)
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("dialog", lambda dialog: complaints.append(f"a script ran: {dialog.message}"))
        page.on("request", lambda r: site.url in r.url or complaints.append(f"fetched {r.url}"))
        return page

    yield opened
    for context in browser.contexts:
        context.close()


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def at(site):
    return lambda dataset: f"/frames/{key(site.archive, dataset)}"


def settled(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    return page


def accessible(page):
    """Playwright evaluates axe from outside the page, so the page's policy stays in force."""
    found = Axe().run(settled(page), options={"runOnly": WCAG_AA, "resultTypes": ["violations"]})
    assert not found.violations_count, found.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not re.search("山田|script|Quixley|00417", page.title())


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drag(page, box, start, end):
    """Between two points, each given as shares of a box on the page."""
    page.mouse.move(box["x"] + start[0] * box["width"], box["y"] + start[1] * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + end[0] * box["width"], box["y"] + end[1] * box["height"], steps=3)
    page.mouse.up()


def forgive(complaints, words):
    assert any(words in complaint for complaint in complaints)
    complaints[:] = [complaint for complaint in complaints if words not in complaint]


def test_the_worklist_is_searched_as_one_types_and_names_stay_text(page):
    page.goto("/")
    names = page.locator(".exams .row-link")
    expect(names.first).to_have_text(SCRIPT)
    accessible(page)
    search = page.get_by_role("searchbox")
    search.fill("nobody")
    expect(page.get_by_text("No exam fits")).to_be_visible()
    search.fill("山田")
    expect(names).to_have_text(["山田, 太郎"] * 2)
    search.fill("ACC-today")
    expect(names).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("山田, 太郎")
    expect(page.locator(".timeline a")).to_contain_text(["Adenoma", "3 Apr 2024"])


def test_two_clicks_lead_to_a_comparison_whose_verdict_links_the_lesions(page, site, clinic):
    page.goto("/")
    page.locator(".exams tr", has_text="ACC-today").locator(".row-link").click()
    card = page.locator(OWN)
    for words in "4 Mar 2022", "2 y 1 mo earlier", "Sigmoid colon", "Adenoma", "Strong", SCRIPT:
        expect(card).to_contain_text(words)
    accessible(page)
    card.click()

    expect(page.locator(".plots polyline")).to_have_count(8)
    left, right = page.locator("#compare .viewport").all()
    expect(right.locator(".points path").nth(3)).to_be_attached()
    assert left.locator(".points path").count() == right.locator(".points path").count()
    accessible(page)

    def widths():
        return [round(side.locator(".plane").bounding_box()["width"]) for side in (left, right)]

    fitted = widths()
    button(page, "Zoom in").click()
    assert widths() == pytest.approx([1.4 * width for width in fitted], abs=2)
    button(page, "Linked zoom").click()
    button(page, "Fit").click()
    assert widths() == pytest.approx([fitted[0], 1.4 * fitted[1]], abs=2)

    button(page, "Same lesion").click()
    expect(page.locator(".verdict")).to_contain_text("Same lesion, said doctor on")
    button(page, "Mark as a lesion, and link").click()
    expect(page.get_by_text("These lesions are linked")).to_be_visible()
    assert lesions_of(site.archive, clinic.today[0])[0].earlier.histology == "adenoma"
    page.wait_for_load_state()
    page.keyboard.press("Escape")
    expect(card).to_contain_text("Same lesion, said doctor")
    expect(page.locator("#lesions")).to_contain_text("Same site on 4 Mar 2022: Adenoma")


def test_a_frame_is_shown_true_and_stepped_zoomed_and_overlaid_by_keys(page, at, clinic):
    page.goto(at(clinic.today[0]))
    position, plane = page.locator("#position"), page.locator("#reading .plane")
    expect(position).to_have_text("1 / 3")
    page.keyboard.press("ArrowRight")
    expect(position).to_have_text("2 / 3")
    expect(plane.locator("img").first).to_have_attribute("src", f"{at(clinic.today[1])}/image.png")
    assert page.url.endswith(at(clinic.today[1]))
    on_screen = Image.open(BytesIO(settled(page).screenshot(clip=plane.bounding_box())))
    assert on_screen.width == pytest.approx(on_screen.height, abs=1)
    pixels = np.asarray(on_screen.convert("RGB").resize((SIDE, SIDE)), float)
    assert np.abs(pixels - view(1, 1)).mean() < 3

    fitted = plane.bounding_box()
    page.keyboard.press("+")
    zoomed = plane.bounding_box()
    assert zoomed["width"] == pytest.approx(1.4 * fitted["width"], abs=1)
    drag(page, fitted, (0.5, 0.5), (0.55, 0.5))
    assert plane.bounding_box()["x"] == pytest.approx(zoomed["x"] + 0.05 * fitted["width"], abs=1)
    page.keyboard.press("0")
    assert plane.bounding_box() == fitted

    for letter in "dls":
        page.keyboard.press(letter)
    expect(plane.locator("canvas")).to_be_visible()
    for lines in plane.locator(".lines polyline"), page.locator(".plot polyline"):
        strokes = lines.evaluate_all("all => all.map(line => getComputedStyle(line).stroke)")
        blue, green, orange, red = (list(map(int, re.findall(r"\d+", s))) for s in strokes)
        assert np.argmax([blue, green, orange, red], axis=1).tolist() == [2, 1, 0, 0]
        assert orange[1] > red[1] + 50

    surface = page.locator(".surface canvas")
    centre = "canvas => canvas.getContext('2d').getImageData(360, 360, 1, 1).data[3]"
    wait_until(lambda: surface.evaluate(centre), "the surface is drawn")
    before = surface.evaluate(drawn := "canvas => canvas.toDataURL()")
    drag(page, surface.bounding_box(), (0.5, 0.5), (0.7, 0.4))
    wait_until(lambda: surface.evaluate(drawn) != before, "the surface has turned")
    page.keyboard.press("?")
    accessible(page)
    page.get_by_label("Use single letters").uncheck()
    button(page, "Close").click()
    page.keyboard.press("d")
    expect(button(page, "Depth")).to_have_attribute("aria-pressed", "true")


def test_a_dragged_box_is_searched_and_becomes_a_lesions_region(page, site, at, clinic, complaints):
    page.goto(at(clinic.prior[1]))
    with page.expect_response(re.compile("results.*region")) as answer:
        drag(
            page, settled(page).locator("#reading .plane").bounding_box(), (0.25, 0.25), (0.75, 0.5)
        )
    assert answer.value.ok
    expect(page.get_by_text("Results for the box")).to_be_visible()

    page.keyboard.press("n")
    form = page.locator("#lesion")
    form.get_by_label("Segment").select_option("rectum")
    form.get_by_label("Size").fill(f"7 mm {SCRIPT}")
    form.get_by_label("Paris class").select_option("0-Is")
    accessible(page)
    button(page, "Save").click()
    expect(page.locator("#lesions .here")).to_contain_text(f"Rectum · 7 mm {SCRIPT} · Paris 0-Is")
    expect(page.locator(".marked rect")).to_have_count(1)
    expect(page.get_by_role("link", name="Frame 2, lesion 2")).to_be_visible()
    lesion = lesions_of(site.archive, clinic.prior[0])[1]
    box = list(vars(lesion.frames[0].region).values())
    assert box == pytest.approx([SIDE / 4, SIDE / 4, SIDE / 2, SIDE / 4], abs=2)

    button(page, "Edit lesion 2").click()
    expect(form).to_be_visible()
    assert site.http.patch(f"{site.url}/api/v1/lesions/{lesion.id}", json={"size": "8 mm"}).ok
    button(page, "Save").click()
    expect(form.get_by_role("alert")).to_contain_text("has changed")
    forgive(complaints, "status of 409")
    button(page, "Cancel").click()
    button(page, "Edit lesion 2").click()
    button(page, "Delete…").click()
    button(page, "Delete the lesion").click()
    expect(page.locator("#lesions li")).to_have_count(1)


def test_a_close_up_is_outlined_in_its_overview_and_back_keeps_the_search(page, at, clinic):
    page.goto(at(clinic.today[2]))
    settled(page).locator("#options").get_by_label("Match by").select_option("zoom")
    page.locator(OWN, has_text="This exam").click()
    points = (
        page.locator("#compare .viewport")
        .nth(1)
        .locator(".outline polygon")
        .get_attribute("points")
    )
    corners = np.array(re.split("[ ,]", points), float) / SIDE
    assert corners == pytest.approx([0.25, 0.25, 0.75, 0.25, 0.75, 0.75, 0.25, 0.75], abs=0.03)
    page.get_by_role("link", name="Back to the exam").click()
    expect(page.locator("#options").get_by_label("Match by")).to_have_value("zoom")


def test_another_patient_stays_unnamed_until_the_case_is_opened_on_record(page, site, at, clinic):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(at(clinic.today[1]))
    expect(page.locator("[data-group=own]")).to_contain_text("No good match")
    expect(page.locator(".summary li")).to_have_text(["1 Hyperplastic polyp"])
    assert "Quixley" not in page.content()
    page.locator(OTHERS).click()
    expect(page.locator(".sides")).to_contain_text("Another patient")
    expect(page.locator("#compare .viewport").nth(1).locator("img")).to_have_count(1)
    assert "Quixley" not in page.content()
    theirs = {url.rpartition("/")[2] for url in fetched if f"{at(clinic.stranger[0])}/" in url}
    assert theirs == {"tissue.jpg", "tissue.png"}

    button(page, "Open this case…").click()
    accessible(page)
    button(page, "Cancel").click()
    assert site.get("/audit", action="open-case").json()["items"] == []
    button(page, "Open this case…").click()
    button(page, "Open and record").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Quixley, Zed")
    page.get_by_role("link", name="Audit").click()
    event = page.locator("tr", has_text="Opened another patient's case")
    for words in "doctor", clinic.stranger[0].StudyInstanceUID, clinic.today[0].StudyInstanceUID:
        expect(event).to_contain_text(words)
    accessible(page)


def test_a_picture_is_dropped_or_chosen_to_search_with(page, at, clinic, complaints):
    page.goto(at(clinic.today[0]))
    dropped = settled(page).evaluate_handle(
        """(text) => {
            const data = new DataTransfer();
            data.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt())], "a.jpg"));
            return data;
        }""",
        base64.b64encode(encode_jpeg(view(2))).decode(),
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    dialog = page.locator("#picture")
    expect(dialog.locator(OWN).first).to_contain_text("4 Mar 2022")
    found = dialog.locator(".viewport").nth(1).locator("img").last
    expect(found).to_have_attribute("src", f"{at(clinic.prior[1])}/image.png")
    accessible(page)

    page.goto("/")
    with page.expect_file_chooser() as chooser:
        button(page, "Search by picture").click()
    chooser.value.set_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"words"})
    expect(dialog.get_by_role("alert")).to_contain_text("neither a JPEG nor a PNG")
    forgive(complaints, "status of 422")


def test_a_labs_file_is_previewed_and_then_recorded(page, site, clinic):
    mark(site.archive, clinic.later[0])
    rows = f"Accession;Diagnosis\nACC-later;Tubular adenoma\n山田;{SCRIPT}\n"
    page.goto("/pathology")
    file = {"name": "lab.csv", "mimeType": "text/csv", "buffer": rows.encode()}
    page.get_by_label("CSV or XLSX").set_input_files(file)
    expect(page.locator("#plan tbody tr")).to_contain_text(["Fits no lesion", "To record"])
    expect(page.locator("#plan tbody tr").first).to_contain_text(SCRIPT)
    accessible(page)
    assert lesions_of(site.archive, clinic.later[0])[0].histology is None
    button(page, "Record 1 result").click()
    expect(page.get_by_role("heading", name="1 result recorded")).to_be_focused()
    assert lesions_of(site.archive, clinic.later[0])[0].histology == "adenoma"


@pytest.mark.parametrize(("width", "height"), [(820, 1180), (1180, 820)])
def test_a_tablet_reaches_a_comparison_by_touch(open_page, width, height):
    page = open_page(width, height, has_touch=True, is_mobile=True)
    page.goto("/open?accession=ACC-today")
    page.get_by_role("link", name="Frame 2").tap()
    expect(page.locator("#position")).to_have_text("2 / 3")
    accessible(page)

    plane = page.locator("#reading .plane")
    fitted, session = plane.bounding_box(), page.context.new_cdp_session(page)
    x, y = fitted["x"] + fitted["width"] / 2, fitted["y"] + fitted["height"] / 2
    for kind, reach in ("touchStart", [-40, 40]), ("touchMove", [-80, 80]), ("touchEnd", []):
        fingers = [{"x": x + dx, "y": y, "id": n} for n, dx in enumerate(reach)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert plane.bounding_box()["width"] == pytest.approx(2 * fitted["width"], rel=0.02)

    page.locator(OTHERS).tap()
    expect(button(page, "Wrong match")).to_be_in_viewport()
    accessible(page)


def test_frames_appear_as_the_tower_sends_them(open_page, site):
    patient = {"PatientName": "Live^Lee", "PatientID": "L-1"}
    first, second = exam("live", patient, "20260101", view(4), view(4, 1))
    page = open_page()
    page.goto("/?q=Live")
    expect(page.get_by_text("No exam fits")).to_be_visible()
    site.store(first)
    expect(page.locator(".exams tbody")).to_contain_text("Searchable")
    page.locator(".row-link").click()
    expect(page.locator("#position")).to_have_text("1 / 1")
    site.store(second)
    expect(page.get_by_role("link", name="Frame 2", exact=True)).to_be_visible()
    expect(page.locator("#position")).to_have_text("1 / 2")


def test_a_long_exam_fetches_only_the_thumbnails_in_view(page, site, at):
    frames = [np.full((24, 32, 3), shade, np.uint8) for shade in range(50)]
    facts = {"Modality": "US", "PatientID": "LONG", "StudyDate": "20200101"}
    long, *more = (multi_frame(frames, "long", number=number, **facts) for number in range(10))
    for part in long, *more:
        put(site.archive, part)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(at(long))
    expect(page.locator("#position")).to_have_text("1 / 500")
    page.keyboard.press("End")
    expect(page.get_by_role("link", name="Frame 500")).to_be_in_viewport()
    assert page.url.endswith("-50")
    assert 2 < len({url for url in fetched if "thumbnail" in url}) < 30


def test_a_failure_is_explained_and_retried_and_conflicts_are_listed(page, site, at, complaints):
    [damaged] = exam("damaged", MARKUP, "20190101", view(2))
    damaged.PixelData = encapsulate([encode_jpeg(view(2))[:300]])
    [held] = exam("held", YAMADA | {"PatientBirthDate": "19990909"}, "20180101", view(3))
    put(site.archive, damaged)
    put(site.archive, held)
    held.PixelData = exam("held", YAMADA, "20180101", view(4))[0].PixelData
    put(site.archive, held)
    site.settle()

    page.goto("/")
    page.get_by_role("link", name="to review").click()
    expect(page.locator("#failed")).to_contain_text("damaged, cut short")
    expect(page.locator("#conflicts")).to_contain_text(held.SOPInstanceUID)
    expect(page.locator("#held")).to_contain_text("born 9 Sep 1999")
    accessible(page)
    button(page, "Retry").click()
    expect(page.get_by_text("1 object queued again")).to_be_visible()
    site.settle()
    page.goto(at(damaged))
    expect(page.locator("#results")).to_contain_text("could not be indexed")
    expect(page.locator("#reading .viewport")).to_have_class(re.compile("broken"))
    accessible(page)
    forgive(complaints, "status of 422")


def test_a_lost_connection_and_an_ended_session_are_said(page, at, clinic, complaints):
    page.goto(at(clinic.today[0]))
    expect(page.locator("#position")).to_have_text("1 / 3")
    settled(page).context.set_offline(True)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#results")).to_contain_text("cannot be reached")
    expect(page.locator("#trouble")).to_contain_text("not up to date")
    expect(page.locator("#reading .plane img")).to_have_count(0)
    page.context.set_offline(False)
    page.locator("#results").get_by_role("button", name="Try again").click()
    expect(page.locator(OTHERS).first).to_be_visible()
    expect(page.locator("#reading .plane img")).to_have_count(1)
    forgive(complaints, "ERR_INTERNET_DISCONNECTED")

    page.context.clear_cookies()
    expect(page.locator("#trouble")).to_contain_text("session has ended")
    page.reload()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    accessible(page)


def test_an_admin_adds_a_user_and_a_token_and_reads_the_trail(open_page):
    page, password = open_page(), "a long enough password"
    page.goto("/accounts")
    form = page.get_by_role("form", name="New user")
    form.get_by_label("Name").fill("Zoë O'Neill")
    form.get_by_label("Password").fill(password)
    button(page, "Add user").click()
    button(page, "Change zoë o'neill").click()
    page.get_by_role("dialog").get_by_label("Role").select_option("admin")
    button(page, "Save").click()
    expect(page.get_by_text("The user was saved")).to_be_visible()

    button(page, "Log out doctor").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    page.goto("/accounts")
    page.get_by_label("Name").fill("zoë o'neill")
    page.get_by_label("Password").fill(password)
    button(page, "Log in").click()
    form = page.get_by_role("form", name="New token")
    form.get_by_label("Name").fill("prometheus")
    form.get_by_label("Role").select_option("monitor")
    button(page, "Create token").click()
    expect(page.locator("#secret")).to_contain_text("hst_")
    accessible(page)
    button(page, "Revoke prometheus").click()
    button(page, "Revoke").click()
    expect(page.get_by_text("The token was revoked")).to_be_visible()

    page.get_by_role("link", name="Audit").click()
    page.get_by_label("Who").fill("Zoë O'Neill")
    button(page, "Filter").click()
    expect(page.locator(".events tbody")).not_to_contain_text("added user")
    expect(page.locator(".events tbody")).to_contain_text("revoked token")
    accessible(page)

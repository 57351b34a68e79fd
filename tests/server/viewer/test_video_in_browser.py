"""Playing a video in Chromium, and searching with the frame at which it is paused."""

import re
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from types import SimpleNamespace

import av
import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.browser import chromium, log_in
from harness.clinic import STRANGER, YAMADA, stored
from harness.in_process import drain, indexed
from harness.objects import image
from harness.videos import HEIGHT, SCENE, SYNTAXES, WIDTH, number_on, scenes, video
from harness.web import bearer, served
from haustra.search import query_images
from haustra.settings import Settings
from haustra_dicom.pixels.frames import read_frames
from haustra_server.bootstrap import open_archive
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

expect.set_options(timeout=120_000)

COUNT = 3 * SCENE
# What the video shows at each of these times. It is paused, so a slow machine changes nothing.
PICTURES = """async (video, times) => {
  const context = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
  const pictures = [];
  for (const time of times) {
    // A seek beyond what has been fetched so far would stop short, or never end.
    while (!(video.buffered.length && video.buffered.end(0) > time))
      await new Promise((done) => setTimeout(done, 20));
    video.currentTime = time;
    await new Promise((done) => (video.onseeked = done));
    // The picture may follow that event, so its own time is awaited. A frame lasts 0.04 s.
    for (let age = -1; !(age > -0.001 && age < 0.041); ) {
      await new Promise((done) => setTimeout(done, 20));
      if (video.readyState < video.HAVE_CURRENT_DATA) continue;
      const picture = new VideoFrame(video);
      age = time - picture.timestamp / 1e6;
      context.drawImage(picture, 0, 0);
      picture.close();
    }
    pictures.push(context.getImageData(0, 0, video.videoWidth, video.videoHeight).data.join());
  }
  return pictures;
}"""
HOLD = """document.addEventListener("play", ({ target }) => target.pause(), true)"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One patient has an exam of each codec, and a later still. A stranger has a still too."""
    archive = open_archive(Settings(data=tmp_path_factory.mktemp("video") / "data"))
    facts = YAMADA | {"StudyDate": "20220304"}
    clips = {
        codec: video(scenes(codec=codec, container="mpegts"), COUNT, codec, codec, **facts)
        for codec in SYNTAXES
    }
    own = image(1, "own", **YAMADA, StudyDate="20240101")
    stranger = image(1, "stranger", **STRANGER, StudyDate="20240101")
    earlier = image(1, "earlier", **YAMADA, StudyDate="20200101")
    indexed(archive, *clips.values(), own, stranger, earlier)
    app = create_app(archive)
    with served(app) as url, chromium() as browser, pytest.MonkeyPatch.context() as patch:
        patch.setattr(query_images, "_require_worker", lambda _: None)
        # The request's own thread is the worker.
        with ThreadPoolExecutor(1) as worker:
            patch.setattr(archive.waker, "wake", lambda: worker.submit(drain, archive).result())
            found = SimpleNamespace(**locals())
            found.context = browser.new_context(
                base_url=url, viewport={"width": 1280, "height": 800}
            )
            log_in(found.context, found)
            yield found


@pytest.fixture
def page(site):
    opened, complaints = site.context.new_page(), []
    opened.set_default_timeout(120_000)
    opened.on("pageerror", complaints.append)
    opened.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    yield opened
    opened.close()
    assert complaints == []


def pictures_at(page, *times):
    page.wait_for_selector("video")
    page.locator("video").evaluate(
        "video => video.readyState || new Promise((done) => (video.onloadedmetadata = done))"
    )
    found = page.locator("video").evaluate(PICTURES, list(times))
    return [np.array(text.split(","), int).reshape(HEIGHT, WIDTH, 4)[..., :3] for text in found]


@pytest.mark.parametrize("codec", SYNTAXES)
def test_it_plays_from_the_frame_shown_in_true_colour(site, page, codec):
    instance = stored(site.archive, site.clips[codec])
    page.add_init_script(HOLD)
    page.goto(f"/frames/{instance.id}-11")
    page.keyboard.press(" ")
    pictures = pictures_at(page, 0.02, 0.98, 1.02, 2.42)
    assert [*map(number_on, pictures)] == [11, 35, 36, 71]
    [exact] = read_frames(site.archive.files.path(instance.sha256), [11])
    assert np.abs((pictures[0] - exact)[:128].mean((0, 1))).max() < 2


def test_a_result_leads_to_its_frame_and_a_paused_frame_is_searched(site, page):
    page.add_init_script(HOLD)
    page.goto(f"/frames/{stored(site.archive, site.own).id}")
    expect(page.locator(".player")).to_be_hidden()
    page.locator("[data-group=own] .card", has_text="2022").locator(".row-link").first.click()
    page.get_by_role("link", name="Open the video at this frame").click()
    expect(page.locator(".tile")).to_have_count(3)
    expect(page.locator("#position")).to_have_text("2 / 3")
    matched = int(page.url.rpartition("-")[2])
    expect(page.locator(".player .time")).to_have_text(f"0:01 / 0:02 · frame {matched}")

    page.get_by_role("button", name="Play").click()
    expect(page.locator("#results")).to_have_text("Pause to search with a frame.")
    [shown] = pictures_at(page, 0.1)
    page.get_by_role("button", name="Pause").click()
    expect(page).to_have_url(re.compile(f"-{number_on(shown)}$"))
    assert number_on(shown) == matched + 2
    expect(page.locator("[data-group=own] .card").first).to_contain_text("2020")
    expect(page.locator("#position")).to_have_text("– / 3")
    expect(page.locator("video")).to_have_count(0)
    page.keyboard.press(",")
    expect(page).to_have_url(re.compile(f"-{matched + 1}$"))
    expect(page.locator("[data-group=own] .card").first).to_be_visible()
    assert Axe().run(page).violations_count == 0, Axe().run(page).generate_report()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#position")).to_have_text("3 / 3")


def test_it_stops_at_the_last_frame(site, page):
    page.goto(f"/frames/{stored(site.archive, site.clips['libx265']).id}-45")
    page.keyboard.press(" ")
    expect(page).to_have_url(re.compile(f"-{COUNT}$"))
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_another_patients_video_is_not_offered_and_none_is_kept(site):
    client, token = site.app.test_client(), bearer(site.archive)
    key = client.get("/exams/1/strip", headers=token).json["reels"][0]["frames"][1]
    pair = f"/compare/{stored(site.archive, site.stranger).id}/1-{key}"
    assert "Open the video" not in client.get(pair, headers=token).text
    assert client.get(f"/frames/1-{key}/blanked", headers=token).json["playback"] is None

    answer = client.get("/frames/1-60/segment.mp4", headers=token)
    assert answer.headers["Cache-Control"] == "no-store"
    with av.open(BytesIO(answer.data)) as segment:
        assert len(segment.streams) == 1
        shown = [frame.to_ndarray(format="rgb24") for frame in segment.decode(video=0)]
    assert [*map(number_on, shown)] == [*range(60, COUNT + 1)]
    kept = (site.archive.settings.data / "thumbnails").glob("*/*")
    assert {path.suffix for path in kept} <= {".jpg", ".npz"}

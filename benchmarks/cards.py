"""A first panel of results

In Chromium, from opening a frame until ten other patients' cards all show their cleaned pictures.
The frames are rendered, set in a tower's 1920×1080 layout and sent as JPEG. For the first row, all
that the cleaner had found is deleted before each opening. An idle worker leads to the second.
"""

import shutil
import statistics
import tempfile
from pathlib import Path

import sqlalchemy as sa

from benchmarks.report import table
from harness.browser import chromium, log_in
from harness.clinic import key
from harness.deployment import Deployment
from harness.in_process import put
from harness.objects import image, rendered
from harness.processes import wait_until
from haustra import synthetic
from haustra.db.schema import cleanings
from haustra_server.viewer.shortlist import OTHERS

PATIENTS = 16
ROUNDS = 7

# Runs in the page from its start. Cards below the fold would otherwise wait to be scrolled to.
WATCH = """
window.whole = new Promise((done) => {
  const timer = setInterval(() => {
    const pictures = [...document.querySelectorAll("[data-group=others] .card > .thumb img")];
    for (const picture of pictures) picture.loading = "eager";
    if (!pictures.length || !pictures.every((picture) => picture.complete)) return;
    clearInterval(timer);
    done([performance.now(), pictures.filter((picture) => picture.naturalWidth).length]);
  }, 10);
});
"""


def still(site, date):
    frame, _ = synthetic.tower_frame(rendered(site, 0, 384), 0, [f"Patient {site}"], 1920, 1080)
    return image(frame, f"exam {site}", PatientID=f"BENCH-{site}", StudyDate=date)


def cleaned_frames(archive):
    with archive.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(cleanings))


def open_frame(context, archive, address, forget):
    shutil.rmtree(archive.settings.data / "thumbnails", ignore_errors=True)
    if forget:
        with archive.database.write() as connection:
            connection.execute(cleanings.delete())
    with context.new_page() as page:
        page.goto(address, wait_until="commit")
        milliseconds, pictures = page.evaluate("window.whole")
    assert pictures == OTHERS, f"Only {pictures} cards have a picture"
    return milliseconds


def measure(deployment):
    archive, query = deployment.archive, still(PATIENTS, "20240101")
    for dataset in *(still(site, "20220101") for site in range(PATIENTS)), query:
        put(archive, dataset)
    deployment.settle()
    wait_until(lambda: cleaned_frames(archive) > PATIENTS, "all is cleaned ahead", 300)
    address = f"/frames/{key(archive, query)}"
    with chromium() as browser:
        viewport = {"width": 1440, "height": 900}
        context = browser.new_context(base_url=deployment.url, viewport=viewport)
        context.add_init_script(WATCH)
        log_in(context, deployment)
        ahead = [open_frame(context, archive, address, forget=False) for _ in range(ROUNDS)]
        cold = [open_frame(context, archive, address, forget=True) for _ in range(ROUNDS)]
    return {"Cleaned on demand": cold, "Cleaned ahead": ahead}


def main():
    with tempfile.TemporaryDirectory() as folder:
        deployment = Deployment(Path(folder))
        try:
            runs = measure(deployment.start())
        finally:
            deployment.stop()
    table(
        [f"Ms, of {ROUNDS} openings", "Median", "Slowest", "Goal"],
        [
            [name, f"{statistics.median(times):.0f}", f"{max(times):.0f}", "2000"]
            for name, times in runs.items()
        ],
    )


if __name__ == "__main__":
    main()

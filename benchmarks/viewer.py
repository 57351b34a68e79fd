"""Opening an exam in the viewer

In Chromium, from the click until each part shows. The frames are rendered, set in a tower's layout
and sent as JPEG. At a first opening, no thumbnail has been made yet.
"""

import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.report import table
from harness.browser import chromium, log_in
from harness.deployment import Deployment
from harness.in_process import put
from harness.objects import image, rendered
from haustra import synthetic
from haustra.catalog import lookup

SIZES = 20, 500
SITES = 20
ROUNDS = 7

# Runs in the page from its start, and notes when each part is first complete.
WATCH = """
window.reached = new Promise((done) => {
  const loaded = (images) => images.length && [...images].every((one) => one.naturalWidth);
  const parts = {
    frame: () => loaded(document.querySelectorAll(".plane img[src$='.png']")),
    filmstrip: () => loaded(document.querySelectorAll(".tile img")),
    results: () => document.querySelector("#results .card"),
  };
  const times = {};
  const timer = setInterval(() => {
    for (const name in parts) if (parts[name]()) times[name] ??= performance.now();
    if (Object.keys(times).length < 3) return;
    clearInterval(timer);
    const fetched = new Set(performance.getEntriesByType("resource").map(({ name }) => name));
    done({ ...times, thumbnails: [...fetched].filter((url) => url.includes("thumbnail")).length });
  }, 4);
});
"""


def fill(archive, sizes):
    """The exams, after an earlier one that gives both something to find."""
    for count, date in (SITES, "20220101"), *((size, "20240101") for size in sizes):
        name = f"{date}-{count}"
        for number in range(count):
            rgb = np.roll(rendered(number % SITES, 0, 384), number // SITES, axis=1)
            frame, _ = synthetic.tower_frame(rgb, 0, [f"Image {number + 1}"])
            elements = {"PatientID": "BENCH", "StudyDate": date, "AccessionNumber": name}
            put(archive, image(frame, name, number + 1, **elements))


def open_exam(context, exam_id):
    with context.new_page() as page:
        page.goto(f"/exams/{exam_id}", wait_until="commit")
        return page.evaluate("window.reached")


def measure(deployment, sizes, rounds):
    """For each size, the medians with no thumbnail on disk and with all. Sizes take turns."""
    with deployment.archive.database.read() as connection:
        ids = {e.accession_number: e.id for e in lookup.list_studies(connection, limit=99)}
    runs = {(size, state): [] for state in ("first", "again") for size in sizes}
    with chromium() as browser:
        viewport = {"width": 1440, "height": 900}
        context = browser.new_context(base_url=deployment.url, viewport=viewport)
        context.add_init_script(WATCH)
        log_in(context, deployment)
        open_exam(context, ids[f"20240101-{sizes[0]}"])
        for _ in range(rounds):
            shutil.rmtree(deployment.archive.settings.data / "thumbnails")
            for (size, _), times in runs.items():
                times.append(open_exam(context, ids[f"20240101-{size}"]))
    return {
        case: {part: statistics.median(run[part] for run in times) for part in times[0]}
        for case, times in runs.items()
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        deployment = Deployment(Path(folder))
        try:
            fill(deployment.start().archive, SIZES)
            deployment.settle()
            medians = measure(deployment, SIZES, ROUNDS)
        finally:
            deployment.stop()
    parts = "frame", "filmstrip", "results"
    table(
        [f"Median ms of {ROUNDS}", *(f"The {part}" for part in parts), "Thumbnails fetched"],
        [
            [f"{size} frames, {state}", *(f"{m[part]:.0f}" for part in (*parts, "thumbnails"))]
            for (size, state), m in medians.items()
        ],
    )


if __name__ == "__main__":
    main()

"""Indexing

Kvasir-SEG's frames, set in a tower's 1920×1080 layout, go in as JPEG through `storescu`. The time
runs from the start of `storescu` until the last frame is searchable, with one worker that has
loaded its model. The plain pipeline is the papers' in one script: pydicom, DPT-Large through
`transformers`, the four lines, FP-HS in NumPy and OpenCV's SIFT, on every core, storing nothing.

For scaling, each Celery worker is held to one core, and indexes a stored backlog. The backfill is
`haustra import`. During it, one client searches without a pause, and then a tower sends single
frames, each timed from the start of `storescu` until it can be searched with.
"""

import argparse
import os
import re
import shutil
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from pydicom import dcmread

from benchmarks.matching import plain_features
from benchmarks.report import say, seconds, table
from benchmarks.servers import WAYS, hd_stills, new_deployment
from harness import dcmtk
from harness.in_process import put, status
from harness.processes import wait_until
from haustra.jobs import heartbeats
from haustra.jobs.job_queue import Priority
from haustra_workers.depth.hub import DPT, model_folder

LIVE_FRAMES, SEARCHES = 10, 100


def plain_rate(files):
    from PIL import Image
    from transformers import pipeline

    estimate = pipeline("depth-estimation", str(model_folder(DPT, None)))

    def index(path):
        rgb = dcmread(path).pixel_array
        depth = np.asarray(estimate(Image.fromarray(rgb))["depth"].resize((256, 256)))
        lines = depth[128], depth[:, 128], depth.diagonal(), np.fliplr(depth).diagonal()
        return lines, plain_features(rgb)

    index(files[0])
    return len(files[1:]) / sum(seconds(index, path) for path in files[1:])


def ready_workers(server, count=1):
    def ready():
        with server.archive.database.read() as connection:
            names = [worker.name for worker in heartbeats.alive(connection) if worker.device]
        return len(names) == count and [int(name.rpartition(":")[2]) for name in names]

    return wait_until(ready, "the workers have their model")


def await_indexing(server):
    while (counts := status(server.archive)).pending:
        time.sleep(0.05 if counts.pending < 20 else 0.5)
    assert not counts.failed


def store_and_index(server, files):
    dcmtk.store(server.dicom_port, *files)
    await_indexing(server)
    assert similar(server, files[-1]).ok


def similar(server, path):
    uid = dcmread(path, specific_tags=["SOPInstanceUID"]).SOPInstanceUID
    return server.get(f"/instances/{uid}/frames/1/similar", scope="others")


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1.024e-3


def search_p95(server, files):
    answers = [similar(server, path) for path in islice(cycle(files), SEARCHES)]
    assert all(answer.ok for answer in answers)
    return np.percentile([1000 * answer.elapsed.total_seconds() for answer in answers], 95)


def live_seconds(server, path):
    began = time.perf_counter()
    dcmtk.store(server.dicom_port, path)
    wait_until(lambda: similar(server, path).ok, "the frame is searchable")
    return time.perf_counter() - began


def during_backfill(server, stored, backlog, live):
    search_p95(server, stored)
    idle = search_p95(server, stored)
    (folder := server.folder / "backfill").mkdir()
    for path in backlog:
        shutil.copy(path, folder)
    server.run("import", folder)
    busy = search_p95(server, stored)
    waits = [live_seconds(server, path) for path in live]
    assert status(server.archive).pending, "The backfill ended too soon"
    ratio = f"{busy:.0f} ({busy / idle:.1f}×)"
    return f"{idle:.0f}", ratio, f"{np.median(waits):.1f}", f"{max(waits):.1f}"


def backlog_rate(files, workers):
    """The workers load their model, and are then paused until the backlog is stored."""
    with new_deployment("Cluster") as server:
        cores = os.sched_getaffinity(0)
        for core in sorted(cores)[:workers]:
            os.sched_setaffinity(0, {core})
            server.spawn("worker")
        os.sched_setaffinity(0, cores)
        processes = [psutil.Process(pid) for pid in ready_workers(server, workers)]
        for process in processes:
            assert len(process.cpu_affinity()) == 1
            process.suspend()
        for path in files:
            put(server.archive, path.read_bytes(), Priority.BACKFILL)
        for process in processes:
            process.resume()
        return len(files) / seconds(await_indexing, server)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exam", type=int, default=30, help="The usual number of frames.")
    usual = parser.parse_args().exam
    stills = iter(hd_stills(2 + 23 * usual + LIVE_FRAMES))
    counts = 2, usual, 10 * usual, 12 * usual, LIVE_FRAMES
    first, small, large, backlog, live = (list(islice(stills, count)) for count in counts)

    plain = plain_rate(large[:4])
    rates, backfills = [["The plain pipeline", f"{plain:.2f}", "", ""]], []
    for way in WAYS:
        with new_deployment(way) as server:
            [worker] = ready_workers(server.start())
            store_and_index(server, first)
            each = [
                len(files) / seconds(store_and_index, server, files) for files in (small, large)
            ]
            cells = [f"{rate:.1f} ({rate / plain:.0f}×)" for rate in each]
            backfills.append([way, *during_backfill(server, large, backlog, live)])
            rates.append([way, *cells, f"{peak_mb(worker):,.0f}"])
            say(f"{rates[-1]} {backfills[-1]}")
    sizes = (f"{len(files)} frames" for files in (small, large))
    table(["Frames a second", *sizes, "The worker's peak memory, MB"], rates)
    searches = "Search p95 when idle, ms", "During the backfill"
    table(["", *searches, "A live frame, median s", f"Slowest of {LIVE_FRAMES}"], backfills)

    one, two = (backlog_rate(large[: 4 * usual * workers], workers) for workers in (1, 2))
    print(f"One worker indexes {one:.1f} frames a second, and two {two:.1f} ({two / one:.2f}×).")


if __name__ == "__main__":
    main()

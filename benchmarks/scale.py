"""A million frames

An embedded archive, asked over HTTP one request at a time. All but 400 frames are random blends of
three indexed Kvasir, ClinicDB or rendered frames, and the queries are in no blend. The index and
the catalogue are whole, with 50 frames an exam and three exams a patient, but only the frames that
a search reads have their row of features. The memory is the proportional set size of all the
server's processes, after each web process has searched.
"""

import argparse
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import faiss
import numpy as np
import psutil
import requests

from benchmarks.blends import ASKED, FEW, SEARCHES, K, blended_archive, last_rows
from benchmarks.report import median_ms, table
from harness.deployment import Deployment
from harness.processes import wait_until
from haustra.index.rows import DTYPES
from haustra.misfiles.check import find_original
from haustra.scan.top_k import Candidates, best
from haustra.search import combined, likeness
from haustra.search.gallery import Gallery
from haustra.search.parameters import Parameters
from haustra.search.scope import candidates

PAGES = {
    "The worklist": "/",
    "The worklist, by name": "/?q=name79190",
    "The worklist, by ID": "/?q=P1000042",
    "The worklist, by date": "/?q=2019-12-31",
}


@contextmanager
def serving(archive, first_path, **settings):
    """Yields the deployment, and the seconds from the command to the first search's answer."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = {"data": archive.settings.data, "index_dir": archive.settings.index_root}
        server = Deployment(Path(scratch), **folders, **settings)
        session = server.http

        def answers():
            with suppress(requests.ConnectionError):
                return session.get(server.url + first_path).ok

        began, server.server = time.perf_counter(), server.spawn("serve")
        try:
            wait_until(answers, "a search is answered")
            yield server, time.perf_counter() - began
        finally:
            server.stop()


def warm_ms(action, inputs):
    median_ms(action, inputs)
    return median_ms(action, inputs)


def time_requests(server, similar):
    def get(path, **parameters):
        answer = server.http.get(server.url + path, params=parameters)
        assert answer.ok, answer.text
        return answer

    wait_until(lambda: "Loaded the depth model" in server.log, "the worker has started")
    times = {}
    for name, asked in SEARCHES.items():
        assert get(similar[0], **asked).json()["results"]
        times[name] = warm_ms(lambda path, asked=asked: get(path, **asked), similar[:FEW])
    times["A whole exam"] = warm_ms(get, [f"/api/v1/studies/{ASKED.study_uid}/similar"])
    return times | {name: warm_ms(get, [path] * 15) for name, path in PAGES.items()}


def memory_mb(server, similar):
    """Of the index's files, and of everything."""
    with ThreadPoolExecutor(8) as pool:
        headers = server.http.headers
        list(pool.map(lambda path: requests.get(server.url + path, headers=headers), similar * 2))
    maps = [m for p in psutil.Process(server.server.pid).children(True) for m in p.memory_maps()]
    index = str(server.settings["index_dir"])
    return sum(m.pss for m in maps if m.path.startswith(index)) / 1e6, sum(
        m.pss for m in maps
    ) / 1e6


def evict(folder):
    """From the page cache. In other processes, since closing a file drops SQLite's locks on it."""
    os.sync()
    drop = "dd", "if={}", "iflag=nocache", "count=0", "status=none"
    subprocess.run(["find", folder, "-type", "f", "-size", "+1M", "-exec", *drop, ";"], check=True)


def time_scans(archive, queries, frames):
    columns = archive.index.columns(queries[0].version_id)
    gallery = Gallery(columns, candidates(columns, Parameters(), None), archive.feature_cache.read)
    lines = columns["lines"][:frames].reshape(frames, -1)
    flat = faiss.IndexFlat(lines.shape[1], faiss.METRIC_L1)
    for part in np.array_split(lines, 20):
        flat.add(part.astype(np.float32))
    probes = [q.features.shape.lines.reshape(1, -1).astype(np.float32) for q in queries[:5]]
    return {
        "Checking a frame for a misfile": warm_ms(
            lambda row: find_original(gallery, row), last_rows(frames)
        ),
        "FAISS's flat L1 scan of the lines alone": warm_ms(lambda p: flat.search(p, K), probes),
    }


def shortlist_recall(archive, queries, exact):
    columns, kept = archive.index.columns(queries[0].version_id), []
    for query, rows in zip(queries, exact, strict=True):
        allowed = candidates(columns, Parameters(), query.origin).allowed
        scanned = likeness.scan(likeness.Looks.of(query.features), columns, allowed)
        kept.append(np.isin(rows, best(scanned, Candidates(allowed), combined.SHORTLIST)).mean())
    return np.mean(kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 1_000_000])
    sizes, times = parser.parse_args().sizes, []
    for frames in sizes:
        archive, asked, queries, built = blended_archive(frames)
        similar = [f"/api/v1/instances/{frame.uid}/frames/1/similar" for frame in asked]
        with serving(archive, similar[0]) as (server, _):
            times.append(time_requests(server, similar))
            urls = (f"/instances/{frame.uid}/frames/1/thumbnail.jpg" for frame in asked)
            thumbnail = np.mean([len(server.get(path).content) for path in urls])
    starts = []
    for processes, is_cold in (1, True), (1, False), (4, False):
        if is_cold:
            evict(archive.settings.data)
        with serving(archive, similar[0], http_processes=processes) as (server, took):
            wait_until(lambda: "Loaded the depth model" in server.log, "the worker has started")
            name = f"{processes}, with the archive {'on disk' if is_cold else 'in the page cache'}"
            starts.append([name, f"{took:.1f}", *(f"{m:,.0f}" for m in memory_mb(server, similar))])
    for each, frames in zip(times, sizes, strict=True):
        each |= time_scans(blended_archive(frames)[0], queries, frames)

    small, large = times
    table(
        ["Median ms", *(f"{frames:,} frames" for frames in sizes), "Ratio"],
        [[n, f"{small[n]:,.1f}", f"{large[n]:,.1f}", f"{large[n] / small[n]:.1f}"] for n in small],
    )
    table(["Web processes", "Start to first result, s", "The index, MB", "All, MB"], starts)
    index = sum(dtype.itemsize for dtype in DTYPES.values())
    print(
        f"Of the top {K} by unrounded likeness, the shortlist of `combined` kept "
        f"{shortlist_recall(archive, queries, built['exact']):.1%}. A frame takes {index:,} bytes "
        f"in the index, and {built['database_bytes']:,.0f} in the database. Showing it adds a "
        f"thumbnail of {thumbnail:,.0f}, and as another patient's result a second one."
    )


if __name__ == "__main__":
    main()

"""Measure the size of a large archive, and time its searches over HTTP beside a FAISS scan.

    HAUSTRA_TEST_DATA=... python benchmarks/scale.py --cache FOLDER

The server's worker indexes some Kvasir, ClinicDB and rendered frames. Every tenth is a query. Each
other row of the index is a random blend of three of the rest: their embeddings (with noise), their
square-rooted histograms, and their shapes, each in one of 8 turns and mirror images. Keypoints
are those of the blend's main part. Exams have 50 frames. A blend gets a database row, a copy of
its main part's, only if one of the timed searches reads it.

The first run takes about three minutes and 4 GB of disk. FAISS needs 4 GB of memory, and may use
every core. Requests are made one at a time, with the index in the page cache.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import faiss
import numpy as np
import requests
import sqlalchemy as sa
from filling import cached_archive, store, working
from rich.progress import track
from scipy.spatial.distance import cdist

from haustra import accounts, render, topology
from haustra.index.candidates import Candidates, best
from haustra.index.rows import DTYPES, Standing
from haustra.index.table import Table
from haustra.matching import hellinger
from haustra.misfiles.check import find_original
from haustra.schema import features
from haustra.search import appearance, combined, likeness
from haustra.search.engine import RANKINGS
from haustra.search.exam import MOST_FRAMES
from haustra.search.gallery import Gallery
from haustra.search.parameters import Mode, Parameters
from haustra.search.query import read_queries, stored_query
from haustra.search.scope import candidates
from haustra_dicom.pictures import Exam, derived_uid
from haustra_workers.frames import colour_files

BATCH, EXAM_FRAMES, K = 10_000, 50, 10
FIRST_BLEND = 1_000_000
"""Blends' ids begin here, past those of stored frames, exams and patients."""
NOISE = 0.015
ASKED = Exam(derived_uid("queries"), "Q-1", taken=datetime.fromisoformat("2030-01-01"))
MODES = Mode.COMBINED, Mode.TOPOLOGY


def store_sources(archive, count):
    """Store about `count` frames, and return those that are queries."""
    data = Path(os.environ["HAUSTRA_TEST_DATA"])
    pictures = []
    for name, share in ("kvasir", 0.7), ("clinicdb", 0.2):
        files = colour_files(data / name)
        places = np.unique(np.linspace(0, len(files) - 1, round(count * share)).astype(int))
        pictures += [files[place].read_bytes() for place in places]
    for seed in range(render.FIRST_HELD_OUT_SEED, render.FIRST_HELD_OUT_SEED + count // 10):
        pictures.append(render.render(render.polyp_scene(seed), render.random_look(seed), 256).rgb)
    rest = Exam(derived_uid("sources"), "S-1")
    return [store(archive, p, rest if n % 10 else ASKED) for n, p in enumerate(pictures)][::10]


class Blender:
    """Makes index rows, and their likeness to the queries before any rounding to bytes."""

    def __init__(self, sources, rows, queries):
        self.rows, self.rng = rows, np.random.default_rng(0)
        self.embeddings, self.asked_embeddings = (
            np.stack([frame.embedding for frame in frames]) for frames in (sources, queries)
        )
        roots, asked = (
            np.sqrt([frame.colour.histograms[0] for frame in frames])
            for frames in (sources, queries)
        )
        self.overlaps, self.asked_overlaps = roots @ roots.T, roots @ asked.T
        self.asked_lines = topology.columns([frame.shape for frame in queries])["lines_coarse"]
        maps = [
            np.rot90(m, n) for f in sources for m in (f.depth_map, f.depth_map.T) for n in range(4)
        ]
        shapes = [topology.shape_of(np.ascontiguousarray(m)).to_bytes() for m in maps]
        self.shapes = np.array([np.frombuffer(shape, np.uint8) for shape in shapes])

    def blend(self, numbers):
        parts = self.rng.integers(len(self.embeddings), size=(len(numbers), 3))
        weights = -np.sort(-self.rng.dirichlet(np.ones(3), len(numbers)).astype(np.float32))

        def mixed(values, parts=parts):
            return np.einsum("np,npv->nv", weights, values[parts].astype(np.float32))

        embeddings = mixed(self.embeddings)
        embeddings = unit(embeddings + NOISE * self.rng.standard_normal(embeddings.shape, "f4"))
        colours = unit(mixed(self.rows[hellinger.COLUMN]) - 128)
        shapes = mixed(self.shapes, 8 * parts + self.rng.integers(8, size=parts.shape))
        shapes -= shapes.min(axis=1, keepdims=True)
        shapes = (1 + shapes * (254 / shapes.max(axis=1, keepdims=True))).astype(np.uint8)
        new = {name: column[parts[:, 0]] for name, column in self.rows.items()}
        main = new["feature"]
        new |= appearance.columns(embeddings)
        new |= topology.columns([topology.Shape.from_bytes(shape.tobytes()) for shape in shapes])
        new[hellinger.COLUMN] = np.rint(colours * 127) + 128
        new["feature"] = FIRST_BLEND + numbers
        new["study"] = new["patient"] = FIRST_BLEND + numbers // EXAM_FRAMES
        new["moment"] = np.full(len(numbers), 20200101000000)
        new["standing"] = np.full(len(numbers), Standing.GOOD.value)

        within = self.overlaps[parts[:, :, None], parts[:, None]]
        lengths = np.sqrt(np.einsum("np,npq,nq->n", weights, within, weights))
        greys = (
            cdist(new["lines_coarse"], self.asked_lines, "cityblock") / self.asked_lines.shape[1]
        )
        signals = [
            (embeddings @ self.asked_embeddings.T).clip(0),
            mixed(self.asked_overlaps) / lengths[:, None],
            likeness.shape_likeness.py_func(greys),
        ]
        return new, main, np.tensordot(likeness.WEIGHTS, signals, 1).T


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def build(archive, queries, frames, file):
    """Fill the index, and save the stored frames' size and each query's exact top rows."""
    version_id = queries[0].version_id
    stored = archive.index.columns(version_id)
    with archive.database.read() as connection:
        sources = read_queries(
            connection, features.c.id.not_in([q.origin.feature_id for q in queries])
        )
        pages, size = (connection.scalar(sa.text(f"PRAGMA page_{n}")) for n in ("count", "size"))
    rows = np.searchsorted(stored["feature"], [source.origin.feature_id for source in sources])
    blender = Blender(
        [source.features for source in sources],
        {name: column[rows] for name, column in stored.items()},
        [query.features for query in queries],
    )
    table = Table(next(archive.settings.index_root.glob("*/version-*/")), DTYPES)
    state, mains, scores = table.state(), [], []
    first = state.rows
    for start in track(range(first, frames, BATCH), "Blending"):
        new, main, exact = blender.blend(np.arange(start, min(start + BATCH, frames)))
        state = table.append(state, new)
        mains.append(main)
        scores.append(exact.astype(np.float32))
    table.commit(state)
    mains = np.concatenate([stored["feature"], *mains])
    for query in queries:
        for mode in MODES:
            copy_what_is_read(archive, query, Parameters(mode=mode), mains)
    for row in last_rows(frames):
        find_original(copying_gallery(archive, version_id, mains), row)
    exact = first + np.argpartition(-np.hstack(scores), K)[:, :K]
    np.savez(file, exact=exact, database_bytes=pages * size / first)


def copying_gallery(archive, version_id, mains):
    """A gallery that gives a blend its database row when a ranking first reads it."""
    columns = archive.index.columns(version_id)

    def read(column, ids):
        copied = [c for c in features.c if c.key not in ("id", "number")]
        with archive.database.write() as connection:
            for id_ in (id_ for id_ in ids if id_ >= FIRST_BLEND):
                main = features.c.id == int(mains[id_ - FIRST_BLEND])
                copy = sa.select(sa.literal(id_), sa.literal(id_), *copied).where(main)
                insert = features.insert().prefix_with("OR IGNORE")
                connection.execute(insert.from_select(["id", "number", *copied], copy))
        return archive.blobs.read(column, ids)

    return Gallery(columns, candidates(columns, Parameters(), None), read)


def copy_what_is_read(archive, query, parameters, mains):
    gallery = copying_gallery(archive, query.version_id, mains)
    gallery = replace(gallery, candidates=candidates(gallery.columns, parameters, query.origin))
    hits = RANKINGS[parameters.mode](query, gallery, parameters)
    gallery.keypoints(np.array([hit.row for hit in hits]))


def last_rows(frames):
    return range(frames - 20, frames)


@contextmanager
def serving(archive):
    """Run `haustra serve`, and give a function that fetches a path of its API."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        http, dicom = (str(probe.getsockname()[1]) for probe in (a, b))
    command = [Path(sys.executable).with_name("haustra"), "serve", "--no-worker"]
    command += ["--http-port", http, "--dicom-port", dicom]
    server = subprocess.Popen(command, env=os.environ | {"HAUSTRA_DATA": archive.settings.data})
    doctor, session = accounts.Principal("benchmark", accounts.Role.CLINICIAN), requests.Session()
    token = accounts.issue_token(archive.database, doctor, accounts.Kind.API)
    session.headers["Authorization"] = f"Bearer {token}"

    def get(path):
        answer = session.get(f"http://127.0.0.1:{http}/api/v1{path}")
        assert answer.ok, answer.text
        return answer

    try:
        while server.poll() is None:
            with suppress(requests.ConnectionError):
                get("/status")
                break
            time.sleep(0.2)
        yield get
    finally:
        server.terminate()
        server.wait()


def report_time(name, call, arguments):
    """The first round warms caches, and outlasts the server's start-up."""
    for _ in range(2):
        times = []
        for argument in arguments:
            start = time.perf_counter()
            call(argument)
            times.append(1000 * (time.perf_counter() - start))
    print(f"{name:42} median {np.median(times):7.1f} ms, slowest {max(times):7.1f} ms")


def report_shortlist(columns, queries, exact):
    kept = []
    for query, rows in zip(queries, exact, strict=True):
        allowed = candidates(columns, Parameters(), query.origin).allowed
        scanned = likeness.scan(likeness.Looks.of(query.features), columns, allowed)
        kept.append(np.isin(rows, best(scanned, Candidates(allowed), combined.SHORTLIST)).mean())
    print(f"Of the top {K} by unrounded likeness, the shortlist keeps {np.mean(kept):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--sources", type=int, default=400, help="How many frames are indexed.")
    options = parser.parse_args()
    folder = options.cache / f"scale-{options.frames}-{options.sources}"
    if not (built := folder / "built.npz").exists():
        shutil.rmtree(folder, ignore_errors=True)
    archive = cached_archive(folder)
    asked = store_sources(archive, options.sources)
    with working(archive), archive.database.read() as connection:
        queries = [stored_query(connection, frame) for frame in asked]
    if not built.exists():
        build(archive, queries, options.frames, built)
    columns, saved = archive.index.columns(queries[0].version_id), np.load(built)
    assert len(columns["feature"]) == options.frames, f"The index has changed: delete {folder}"
    report_shortlist(columns, queries, saved["exact"])

    paths = [f"/instances/{frame.uid}/frames/1" for frame in asked]
    with serving(archive) as get:
        for mode in MODES:
            report_time(f"{mode} over HTTP", get, [f"{path}/similar?mode={mode}" for path in paths])
        whole = [f"/studies/{ASKED.study_uid}/similar"] * 2
        report_time(f"an exam over HTTP, by up to {MOST_FRAMES} frames", get, whole)
        thumbnail = np.mean([len(get(f"{path}/thumbnail.jpg").content) for path in paths])
    gallery = Gallery(columns, candidates(columns, Parameters(), None), archive.blobs.read)
    rows = last_rows(options.frames)
    report_time("checking a frame for a misfile", lambda row: find_original(gallery, row), rows)
    lines = columns["lines"].reshape(options.frames, -1)
    flat = faiss.IndexFlat(lines.shape[1], faiss.METRIC_L1)
    for part in np.array_split(lines, 20):
        flat.add(part.astype(np.float32))
    probes = [query.features.shape.lines.reshape(1, -1).astype(np.float32) for query in queries]
    report_time("FAISS flat L1 scan of the lines", lambda probe: flat.search(probe, K), probes[:10])

    index, database = sum(dtype.itemsize for dtype in DTYPES.values()), saved["database_bytes"]
    print(f"Bytes a frame: index {index:,}, database {database:,.0f}, both {index + database:,.0f}")
    print(f"A thumbnail, kept once a frame has been shown, adds {thumbnail:,.0f}")


if __name__ == "__main__":
    main()

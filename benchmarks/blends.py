"""A very large archive, made in a minute from blends of a few hundred indexed frames.

Each blend mixes three frames' embeddings (with noise), square-rooted histograms, and shapes, each
in one of 8 turns and mirror images. Its keypoints are those of its main part. It has its rows in
the index and in the catalogue, but a row of features only if one of the timed searches reads it.
"""

import os
import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import sqlalchemy as sa
from scipy.spatial.distance import cdist

from benchmarks import cache
from benchmarks.filling import cached_archive, store, working
from benchmarks.report import track
from haustra import synthetic, topology
from haustra.db.schema import features, instances, patients, series, studies
from haustra.features.shape import Shape, shape_of
from haustra.index import appearance
from haustra.index.rows import DTYPES, Standing
from haustra.index.table import Table
from haustra.matching import hellinger
from haustra.misfiles.check import find_original
from haustra.search import likeness
from haustra.search.engine import RANKINGS
from haustra.search.gallery import Gallery
from haustra.search.parameters import Mode, Parameters, Scope
from haustra.search.query import read_queries, stored_query
from haustra.search.scope import candidates
from haustra_dicom.derived.imported_image import ImportedStudy, derived_uid
from haustra_workers.datasets import colour_files

SOURCES, BATCH, K = 400, 10_000, 10
EXAM_FRAMES, PATIENT_EXAMS = 50, 3
FIRST_BLEND = 1_000_000
"""Blends' ids begin here, past those of stored frames, exams and patients."""
OWN = 10
"""This patient's exams go to the queries' patient."""
NOISE = 0.015
ASKED = ImportedStudy(derived_uid("queries"), "Q-1", taken=datetime.fromisoformat("2030-01-01"))
SEARCHES = {
    **{f"`{mode}`": {"mode": mode} for mode in Mode},
    "A patient's priors": {"scope": Scope.PATIENT},
}
FEW = 10
"""The queries of each search but `combined`, which has all."""


def store_sources(archive, count):
    """Store about `count` frames, and return those that are queries."""
    data = Path(os.environ["HAUSTRA_TEST_DATA"])
    pictures = []
    for name, share in ("kvasir", 0.7), ("clinicdb", 0.2):
        files = colour_files(data / name)
        places = np.unique(np.linspace(0, len(files) - 1, round(count * share)).astype(int))
        pictures += [files[place].read_bytes() for place in places]
    for seed in range(synthetic.FIRST_HELD_OUT_SEED, synthetic.FIRST_HELD_OUT_SEED + count // 10):
        pictures.append(
            synthetic.render(synthetic.polyp_scene(seed), synthetic.random_look(seed), 256).rgb
        )
    rest = ImportedStudy(derived_uid("sources"), "S-1")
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
        shapes = [shape_of(np.ascontiguousarray(m)).to_bytes() for m in maps]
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
        new |= topology.columns([Shape.from_bytes(shape.tobytes()) for shape in shapes])
        new[hellinger.COLUMN] = np.rint(colours * 127) + 128
        new["feature"] = FIRST_BLEND + numbers
        new["study"] = FIRST_BLEND + numbers // EXAM_FRAMES
        new["patient"] = FIRST_BLEND + numbers // EXAM_FRAMES // PATIENT_EXAMS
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
        new["patient"][new["patient"] == FIRST_BLEND + OWN] = queries[0].origin.patient_key
        state = table.append(state, new)
        mains.append(main)
        scores.append(exact.astype(np.float32))
    table.commit(state)
    mains = np.concatenate([stored["feature"], *mains])
    fill_catalogue(archive, frames, first, queries[0].origin.patient_key)
    for query in queries:
        copy_what_is_read(archive, query, Parameters(), mains)
    for query in queries[:FEW]:
        for asked in SEARCHES.values():
            copy_what_is_read(archive, query, Parameters(**asked), mains)
    for row in last_rows(frames):
        find_original(copying_gallery(archive, version_id, mains), row)
    exact = first + np.argpartition(-np.hstack(scores), K)[:, :K]
    np.savez(file, exact=exact, database_bytes=pages * size / first)


def fill_catalogue(archive, frames, first, own_patient):
    exams = (frames - 1) // EXAM_FRAMES + 1

    def repeat(table, start, stop, **columns):
        """Copies of a table's first row. Each of `columns` is SQL, in terms of the number n."""
        columns = {c.key: c.key for c in table.c} | columns | {"id": f"{FIRST_BLEND} + n"}
        connection.exec_driver_sql(
            f"WITH RECURSIVE ns(n) AS (SELECT {start} UNION ALL SELECT n + 1 FROM ns LIMIT "
            f"{stop - start}) INSERT INTO {table.name} ({', '.join(columns)}) "
            f"SELECT {', '.join(columns.values())} FROM ns, {table.name} WHERE id = 1"
        )

    name, uid = "'name' || (n * 7919 % 100003) || '^given'", "'2.25.' || n"
    day = f"strftime('%Y%m%d', '2010-01-01', (n * 3650 / {exams}) || ' days')"
    owner = f"iif(n / {PATIENT_EXAMS} = {OWN}, {own_patient}, {FIRST_BLEND} + n / {PATIENT_EXAMS})"
    with archive.database.write() as connection:
        people = exams // PATIENT_EXAMS + 1
        ids = {
            "identifier": "'P' || (1000000 + n)",
            "folded_identifier": "'p' || (1000000 + n)",
        }
        repeat(patients, 0, people, name=name, folded_name=name, **ids)
        repeat(studies, 0, exams, patient_id=owner, uid=uid, date=day, accession="'A' || n")
        repeat(series, 0, exams, study_id=f"{FIRST_BLEND} + n", uid=uid)
        parent = f"{FIRST_BLEND} + n / {EXAM_FRAMES}"
        repeat(instances, first, frames, series_id=parent, uid=uid, sha256="printf('%064x', n)")


def copying_gallery(archive, version_id, mains):
    """A gallery that gives a blend its database row when a ranking first reads it."""
    columns = archive.index.columns(version_id)

    def read(column, ids):
        copied = [c for c in features.c if c.key not in ("id", "instance_id")]
        with archive.database.write() as connection:
            for id_ in (id_ for id_ in ids if id_ >= FIRST_BLEND):
                main = features.c.id == int(mains[id_ - FIRST_BLEND])
                copy = sa.select(sa.literal(id_), sa.literal(id_), *copied).where(main)
                insert = features.insert().prefix_with("OR IGNORE")
                connection.execute(insert.from_select(["id", "instance_id", *copied], copy))
        return archive.feature_cache.read(column, ids)

    return Gallery(columns, candidates(columns, Parameters(), None), read)


def copy_what_is_read(archive, query, parameters, mains):
    gallery = copying_gallery(archive, query.version_id, mains)
    gallery = replace(gallery, candidates=candidates(gallery.columns, parameters, query.origin))
    hits = RANKINGS[parameters.mode](query, gallery, parameters)
    gallery.keypoints(np.array([hit.row for hit in hits]))


def last_rows(frames):
    return range(frames - 20, frames)


def blended_archive(frames):
    """The archive, its query frames, their queries, and what `build` saved."""
    root = cache.folder("scale")
    sources = cached_archive(root / "sources")
    asked = store_sources(sources, SOURCES)
    with working(sources), sources.database.read() as connection:
        queries = [stored_query(connection, frame) for frame in asked]

    folder = root / f"{frames}-{sources.identity.uuid}"
    if not (built := folder / "built.npz").exists():
        sources.database.engine.dispose()
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(sources.settings.data, folder)
    archive = cached_archive(folder)
    if not built.exists():
        build(archive, queries, frames, built)
    return archive, asked, queries, np.load(built)

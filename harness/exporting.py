"""Exports in the test's process, with stand-ins for the networks, which other tests cover."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sqlalchemy as sa
from pyarrow import parquet

from harness.in_process import put
from harness.web import TESTER
from haustra.cleaning.findings import Cleaned, HeldBack
from haustra.db.schema import studies
from haustra.export import leases, projects, snapshot, sweep
from haustra.export.cohort import parse_order
from haustra.export.pseudonyms import Pseudonyms
from haustra.export.splits import Split
from haustra.jobs import feature_versions, job_queue
from haustra_workers.depth import Estimates
from haustra_workers.exporting import job
from haustra_workers.indexing.batch import work_batch

PROJECT = "polyps"
NAMES = Pseudonyms(bytes(range(32)))
CORNER = 24
"""The stand-in cuts this many pixels off the top and the left, and blanks a square as large."""
embedded_only = pytest.mark.parametrize("urls", ["embedded"], indirect=True)


class Brightness:
    """Takes dark for far."""

    size, fingerprint, device = 32, "brightness", "cpu"

    def estimate(self, views):
        embedding = np.float32(views[:, ::4, ::2].reshape(len(views), -1))
        embedding -= embedding.mean(axis=1, keepdims=True) - 1
        embedding /= np.linalg.norm(embedding, axis=1, keepdims=True)
        return Estimates(-views.mean(axis=3, dtype=np.float32), embedding)


class CornerCleaner:
    """Blanks one corner, and holds back a white page. It doubts a bright frame most."""

    def __init__(self, *_):
        self.versions = {"cleaner": "corner"}

    def needs_survey(self, source):
        return True

    def witnesses(self, source):
        return []

    def survey(self, source, rgb):
        pass

    def clean(self, source, rgb, restored=False):
        if rgb.min() > 200 and not restored:
            return HeldBack.NOT_MUCOSA
        mask = np.ones(rgb.shape[:2], bool)[CORNER:, CORNER:].copy()
        mask[:CORNER, :CORNER] = False
        tissue = rgb[CORNER:, CORNER:] * mask[..., None]
        return Cleaned(tissue, mask, CORNER, CORNER, mask.mean(), doubt=rgb.mean() / 255)


def fill(archive, *datasets):
    for dataset in datasets:
        put(archive, dataset)
    with archive.database.read() as connection:
        serving = feature_versions.serving(connection).id
    with ThreadPoolExecutor(1) as pool:
        while batch := job_queue.claim(archive.database, [serving], 8, 600):
            work_batch(archive, batch, Brightness(), pool)


def add_project(archive, owner=""):
    """The project whose secret is known, so that `patient_in` can tell its splits."""
    with archive.database.write() as connection:
        projects.save(connection, projects.Project(None, PROJECT, owner, NAMES))


def patient_in(split, nth=0):
    """The ID of a patient whom the project puts into a split."""
    ids = (f"MRN-{number}" for number in itertools.count(70_000))
    fitting = (one for one in ids if Split.at(NAMES.fraction("split", one, "")) == split)
    return next(itertools.islice(fitting, nth, None))


def patient_of(archive, dataset):
    with archive.database.read() as connection:
        owner = sa.select(studies.c.patient_id).filter_by(uid=dataset.StudyInstanceUID)
        return connection.scalar(owner)


def work_next(archive, cleaner=CornerCleaner, stopping=None):
    """Do what a worker does with the oldest export that waits."""
    with mock.patch.object(job, "Cleaner", cleaner):
        job.work(archive, leases.claim(archive), Brightness(), stopping or threading.Event())
    sweep(archive)


def write(archive, folder, cleaner=CornerCleaner, **order):
    """Do what `haustra export` does, and return the manifest's rows."""
    name = snapshot.start(archive, TESTER, parse_order({"project": PROJECT} | order), served=False)
    folder.mkdir()
    try:
        with mock.patch.object(job, "Cleaner", cleaner):
            job.write_folder(archive, leases.claim(archive, name), Brightness(), folder, _ignore)
    finally:
        sweep(archive)
    return rows(folder, "manifest")


def rows(folder, table):
    with closing(parquet.ParquetFile(folder / f"{table}.parquet")) as file:
        return file.read().to_pylist()


def contents(folder: Path):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _ignore(*_):
    pass

"""The memory of a large export

Decoding, cleaning and the networks are left out: every frame gets one small picture's files and
features, with 16 random keypoints of its own. To save time, contact sheets are small, and only 2%
of patients lie outside training, whose frames are the ones searched for duplicates. All else is the
worker's own code, from the snapshot to the ZIP file. Each size runs in a new process, and needs
about 250 kB of disk for each frame.
"""

import argparse
import multiprocessing
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import sqlalchemy as sa

from benchmarks.report import say, table
from harness.exporting import Brightness, CornerCleaner, fill, work_next
from harness.objects import image, rendered
from harness.web import TESTER
from haustra.db import schema
from haustra.export import contact_sheets, listing, snapshot
from haustra.export.cohort import Order
from haustra.export.splits import Split
from haustra.features.keypoints import Keypoints
from haustra.features.record import Features
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_workers.exporting import frames

EXAM_FRAMES, KEYPOINTS = 25, 16
PICTURE = rendered(0, size=64)


def catalogue(folder, count):
    """An archive whose rows are copies of one real frame's, with a patient for each exam."""
    archive = open_archive(Settings(data=folder))
    fill(archive, image(PICTURE, StudyDate="20240101"))
    blobs = "shape", "embedding", "colour", "field_mask", "depth_map", "keypoints"
    exams = count // EXAM_FRAMES
    copies = {
        schema.patients: (exams, lambda i: {"identifier": f"P-{i}"}),
        schema.studies: (exams, lambda i: {"patient_id": i, "uid": f"1.{i}"}),
        schema.series: (exams, lambda i: {"study_id": i}),
        schema.instances: (count, lambda i: {"series_id": i % exams + 1, "sha256": f"{i:064}"}),
        schema.features: (count, lambda i: {"instance_id": i} | dict.fromkeys(blobs, b"")),
    }
    with archive.database.write() as connection:
        for rows, (last, own) in copies.items():
            first = connection.execute(sa.select(rows)).one()._asdict()
            connection.execute(
                rows.insert(), [first | own(i) | {"id": i} for i in range(2, last + 1)]
            )
    archive.database.engine.dispose()


def measure(folder):
    """The peak MB of the process's own memory and of all that was resident, and the frames."""
    archive, rng, peak = open_archive(Settings(data=folder)), np.random.default_rng(0), [0]
    values, files = frames.derive(CornerCleaner().clean(None, PICTURE), Brightness())
    features = Features.from_row(values)

    def of(row):
        return Keypoints.from_bytes(row["keypoints"])

    def derive(*_):
        blobs = rng.uniform(0, (40, 40, 4, 6, 9), (KEYPOINTS, 5)) + 1
        descriptors = rng.integers(0, 99, (KEYPOINTS, 128), np.uint8)
        own = replace(features.keypoints, blobs=blobs, descriptors=descriptors).to_bytes()
        return values | {"keypoints": own, "picture": int(rng.integers(1 << 62))}, files

    def watch():
        while True:
            peak[0] = max(peak[0], megabytes("RssAnon"))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    name = snapshot.start(archive, TESTER, Order())
    with (
        mock.patch.multiple(frames, derive=derive, read_frames=lambda *_: iter([PICTURE])),
        mock.patch.object(contact_sheets, "_SIDE", len(PICTURE)),
        mock.patch.object(Split, "at", lambda share: Split.TRAIN if share < 0.98 else Split.TEST),
        mock.patch.object(Features, "from_row", lambda row: replace(features, keypoints=of(row))),
    ):
        work_next(archive)
    with archive.database.read() as connection:
        export = listing.find_export(connection, TESTER, name)
    assert export.downloadable, export.remark
    return export.exported, peak[0], megabytes("VmHWM")


def megabytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[10_000, 100_000])
    rows = []
    for count in parser.parse_args().sizes:
        with (
            tempfile.TemporaryDirectory(prefix="haustra-bench-") as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            catalogue(Path(folder), count)
            rows.append([f"{n:,.0f}" for n in process.submit(measure, Path(folder)).result()])
            say(rows[-1])
    table(["Frames exported", "Peak of its own memory, MB", "With mapped files, MB"], rows)


if __name__ == "__main__":
    main()

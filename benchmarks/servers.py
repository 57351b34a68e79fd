"""Deployments to time, and real frames to send them."""

import os
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from benchmarks import cache
from benchmarks.report import track
from harness.deployment import Deployment
from harness.objects import encoded, image
from harness.services import PostgreSQL, Redis
from haustra import synthetic
from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import encode_jpeg
from haustra_workers.datasets import colour_files, read_colour

WAYS = "Embedded", "Cluster"
_EXAM_FRAMES = 20


@contextmanager
def new_deployment(way, **settings):
    """Not started. PACS and TOWER are its peers."""
    with ExitStack() as stack:
        if way == "Cluster":
            database, broker = (stack.enter_context(closing(s())) for s in (PostgreSQL, Redis))
            settings |= {"database_url": database.new_database(), "redis_url": broker.url}
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="haustra-bench-")))
        deployment = Deployment(folder, **settings)
        stack.callback(deployment.stop)
        for peer in "PACS", "TOWER":
            deployment.add_peer(peer)
        yield deployment


def hd_stills(count):
    """DICOM files of Kvasir-SEG's frames, then of their mirror images, on a 1920×1080 tower."""
    sources = colour_files(Path(os.environ["HAUSTRA_TEST_DATA"], "kvasir"))
    paths = [cache.folder("hd-stills") / f"{number}.dcm" for number in range(count)]
    for number, path in enumerate(track(paths, "HD stills")):
        if not path.exists():
            turn, place = divmod(number, len(sources))
            rgb = read_colour(sources[place])
            tissue = np.ascontiguousarray(rgb[find_field_of_view(rgb).window])
            tissue = cv2.flip(tissue, 2 - turn) if turn else tissue
            frame, _ = synthetic.tower_frame(tissue, 1, [f"Image {number}"], 1920, 1080)
            exam = number // _EXAM_FRAMES
            header = {"PatientID": f"HD-{exam}", "StudyDate": f"{1980 + exam}0101"}
            path.write_bytes(encoded(image(encode_jpeg(frame, 95), f"hd-{exam}", number, **header)))
    return paths

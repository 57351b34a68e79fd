"""A frame whose decoder dies of a segmentation fault fails alone."""

import subprocess
import sys

import pytest
import sqlalchemy as sa

from harness.in_process import put, status, work
from harness.objects import image, multi_frame, rendered
from harness.videos import SCENE, scenes, video
from haustra.catalog import lookup
from haustra.db.schema import features
from haustra.errors import UndecodableError
from haustra.jobs import job_queue
from haustra.jobs.job_queue import MAX_ATTEMPTS, MAX_CRASHING_FRAMES
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.web import frame_images

pytestmark = pytest.mark.slow

WORKERS = """
# Starts real workers one after another, each a fork, until one finishes. Prints how each ended.
import ctypes, os, pathlib, resource, sys, threading
import cv2, numpy
from haustra.archive import Archive
from haustra.db.schema import jobs
from haustra.settings import Settings
from haustra_dicom.pixels import frames
from haustra_dicom.video import decoding
from haustra_workers import worker
from haustra_workers.depth import Estimates
from haustra_workers.indexing import models, pipeline

class Network:
    size, fingerprint, device = 32, "f", "cpu"
    def estimate(self, views):
        return Estimates(views[..., 0].astype("float32"), None)

def decode(self, number, real=frames.Pictures.rgb):
    rgb = real(self, number)
    return ctypes.string_at(0) if len(rgb) == 190 or not rgb.any() else rgb

def feed(self, packet, real=decoding.Video._feed):
    return ctypes.string_at(0) if packet and packet.pts == 33 else real(self, packet)

def work(archive):
    with archive.database.write() as connection:  # As if the lease had run out.
        connection.execute(jobs.update().values(leased_until=0))
    one = worker.Worker(archive, 0.01)
    one._woken.wait = lambda _: one.stop()
    one._stopping.wait = lambda _: os._exit(3)  # It would try again for ever.
    one.run(exports=False)

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cv2.setNumThreads(0)
frames.Pictures.rgb, decoding.Video._feed = decode, feed
models.load_estimator = lambda *_: Network()
noise = numpy.random.default_rng(0).integers(0, 255, (64, 64, 3), "uint8")
pipeline.complete([pipeline.prepare(noise, Network())], Network())
for _ in range(30):
    if not (child := os.fork()):
        work(Archive(Settings(data=pathlib.Path(sys.argv[1]))))
        os._exit(0)
    print(ended := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if ended >= 0:
        break
"""


def test_the_rest_of_its_batch_and_of_its_object_is_indexed(tmp_path):
    archive = open_archive(Settings(data=tmp_path / "data"))
    put(archive, image(0, number=1))
    put(archive, image(rendered(0)[:190], number=2))
    put(archive, multi_frame([rendered(0), rendered(0) * 0, rendered(1)], "short"))
    put(archive, image(0, number=3))
    put(archive, video(scenes(), 3 * SCENE))
    command = [sys.executable, "-c", WORKERS, archive.settings.data]
    ends = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()

    assert ends == ["-11"] * (len(ends) - 1) + ["0"]
    assert 3 * MAX_ATTEMPTS <= len(ends) - 1 <= 3 * (MAX_ATTEMPTS + 2)
    with archive.database.read() as connection:
        found = connection.execute(sa.select(*features.c["instance_id", "number"])).all()
        _, still, short, _, clip = lookup.list_instances(connection, limit=9)
    assert sorted(row for row in found if row[0] < 5) == [(1, 1), (3, 1), (3, 3), (4, 1)]
    assert {(n - 1) // SCENE for id_, n in found if id_ == 5} == {0, 1, 2}
    assert (status(archive).pending, status(archive).failed) == (0, 3)
    assert still.error == "The worker died 5 times on frame 1"
    assert short.error == "The worker died 5 times on frame 2"
    assert clip.error.startswith("The worker died 5 times on frames ")
    assert clip.error.endswith(" to 36")
    for instance, number in (still, 1), (short, 2), (clip, 33):
        with pytest.raises(UndecodableError, match="crashes the decoder"):
            frame_images.pixels(archive, instance, number)
    assert frame_images.pixels(archive, short, 3).any()


@pytest.mark.parametrize(
    "make", [lambda: multi_frame([rendered(0)] * 9), lambda: video(scenes(), 3 * SCENE)]
)
def test_an_object_of_crashing_frames_is_given_up(archive, make, monkeypatch):
    monkeypatch.setattr("haustra_workers.indexing.batch.CLIP_SECONDS", 600)
    put(archive, make())
    deaths = 0
    while batch := job_queue.claim(archive.database, [1], 8, -1):
        if any(
            not job.skip_next_frame and (job.frames or job.key_frame_progress is not None)
            for job in batch.jobs
        ):
            deaths += 1
        else:
            work(archive, batch)
    assert deaths == MAX_ATTEMPTS * MAX_CRASHING_FRAMES
    assert (status(archive).pending, status(archive).failed) == (0, 1)

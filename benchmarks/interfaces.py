"""The main job on real frames, timed through each interface that users call.

    HAUSTRA_TEST_DATA=… python -m benchmarks.interfaces [--cluster] [--model dpt --every 8]

ClinicDB's frames go in through DCMTK's storescu, each as an exam of its own, with indexing paused.
A worker then indexes the backlog. Every frame is a query, over HTTP and C-FIND.
"""

import argparse
import csv
import os
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from haustra import render
from haustra.pictures import decode_picture, encode_jpeg
from tests.harness import dcmtk
from tests.harness.deployment import Deployment
from tests.harness.objects import image, saved
from tests.harness.processes import wait_until
from tests.harness.services import PostgreSQL, Redis
from tests.harness.similar_find import find_similar

ALL = {"scope": "all", "group": "frame"}


def seconds(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def report(what, action, inputs):
    print(f"{what}: {1000 * statistics.median(seconds(action, each) for each in inputs):.0f} ms")


def take_in(server, what, datasets):
    files = saved(server.folder / what, *datasets)
    took = seconds(dcmtk.store, server.dicom_port, *files)
    size = statistics.mean(path.stat().st_size for path in files) / 1000
    print(f"C-STORE, {what} ({size:.0f} KB): {len(files) / took:.0f} a second")


def index(server, what):
    """Timed from the first frame's commit, which leaves out loading the model."""
    before, worker = server.status()["frames"], server.spawn("worker")
    first = wait_until(lambda: server.status()["frames"] - before, "a frame is indexed")
    began = time.perf_counter()
    while server.status()["pending"]:
        time.sleep(0.5)
    count = server.status()["frames"] - before - first
    print(f"Indexing, {what}: {count / (time.perf_counter() - began):.2f} a second")
    return worker


def check_answers(server, frames):
    sequence_of = {dataset.SOPInstanceUID: sequence for sequence, _, dataset in frames}
    right = agreeing = 0
    for sequence, _, dataset in frames:
        over_http = [result["sop_instance_uid"] for result in server.similar(dataset, **ALL)]
        found, _ = find_similar(server.dicom_port, dataset.SOPInstanceUID, **ALL)
        right += sequence_of[over_http[0]] == sequence
        agreeing += over_http == [answer.SOPInstanceUID for answer in found]
    print(f"Own sequence first: {right} of {len(frames)}; C-FIND equals HTTP: {agreeing}")


def time_searches(server, frames):
    _, pictures, datasets = zip(*frames[:: max(1, len(frames) // 15)], strict=True)
    uids, port = [dataset.SOPInstanceUID for dataset in datasets], server.dicom_port
    for mode in "combined", "topology", "duplicate", "zoom":
        asked = ALL | {"mode": mode}
        report(f"{mode}, HTTP", lambda d, asked=asked: server.similar(d, **asked), datasets)
        report(f"{mode}, C-FIND", lambda u, asked=asked: find_similar(port, u, **asked), uids)
    report("A picture, HTTP", lambda p: server.post("/search", files={"image": p}), pictures)
    report("haustra search", lambda u: server.run("search", u, "--scope=all"), uids[:3])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--model", default="haustra")
    parser.add_argument("--every", type=int, default=1, help="take every n-th frame")
    options = parser.parse_args()
    folder = Path(os.environ["HAUSTRA_TEST_DATA"], "clinicdb")
    with (folder / "sequences.csv").open() as file:
        rows = list(csv.DictReader(file))[:: options.every]
    pictures = [(folder / "images" / row["file"]).read_bytes() for row in rows]
    frames = [
        (row["sequence"], picture, image(picture, row["file"], PatientID=f"S{row['sequence']}"))
        for row, picture in zip(rows, pictures, strict=True)
    ]

    with ExitStack() as stack:
        settings = {"depth_model": options.model, "log_level": "WARNING"}
        if options.cluster:
            database, broker = (stack.enter_context(closing(s())) for s in (PostgreSQL, Redis))
            settings |= {"database_url": database.new_database(), "redis_url": broker.url}
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Deployment(scratch, **settings))
        server.add_peer()
        server.start(worker=False).status()
        time.sleep(5)  # Start-up work would otherwise be timed too.

        take_in(server, "ClinicDB", [dataset for *_, dataset in frames])
        worker = index(server, "ClinicDB")
        check_answers(server, frames)
        if options.model != "haustra":
            return
        time_searches(server, frames)

        worker.terminate()
        worker.wait()
        towers = (
            render.tower_frame(decode_picture(p), 1, ["HD"], 1920, 1080) for p in pictures[::3]
        )
        large = [image(encode_jpeg(rgb, 95), "HD", n) for n, (rgb, _) in enumerate(towers)]
        take_in(server, "1920×1080", large)
        index(server, "1920×1080")


if __name__ == "__main__":
    main()

"""Backup, restore and verify.

An embedded archive of HD JPEG frames, each with a copy of one frame's features. Every command is
timed from its start to its exit, on one disk, with its input dropped from the kernel's cache.
The peer does by hand what comes nearest: `cp -r` of the data folder, `sync`, and `sha256sum` to
make or check a list. Unlike `haustra backup` it needs a stopped server, and unlike
`haustra verify` it checks neither the database nor the index. A later backup follows 1% of new
frames.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np
import sqlalchemy as sa

from benchmarks.report import say, seconds, table
from harness.deployment import HAUSTRA
from harness.in_process import drain, put
from harness.objects import encoded, image, rendered
from haustra.catalog import change_log
from haustra.db.schema import features, jobs
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive

LIST = "find haustra.sqlite objects -type f"
STEPS = {
    "First backup": (
        "HAUSTRA_DATA=data haustra backup backup",
        f"mkdir copy && cd data && cp -r haustra.sqlite objects ../copy && {LIST} "
        "-exec sha256sum {} + > ../copy/sums && sync -f ../copy",
    ),
    "Restore": (
        "HAUSTRA_DATA=restored haustra restore backup",
        "cp -r copy back && cd back && sha256sum --quiet -c sums && sync -f .",
    ),
    "Verify": (
        "HAUSTRA_DATA=data haustra verify",
        "cd back && sha256sum --quiet -c sums",
    ),
    "Later backup": (
        "HAUSTRA_DATA=data haustra backup backup",
        f"cd data && cp -ru haustra.sqlite objects ../copy && {LIST} -newer ../copy/sums "
        "-exec sha256sum {} + > ../copy/more-sums && sync -f ../copy",
    ),
}


def add_frames(archive, template, numbers):
    """They differ in their UIDs, and every 30 make an exam."""
    archive.require_folder()
    for number in numbers:
        exam = f"2.25.{10**9 + number // 30}"
        template.StudyInstanceUID, template.SeriesInstanceUID = exam, f"{exam}.1"
        template.SOPInstanceUID = f"{exam}.1.{10**9 + number}"
        put(archive, encoded(template))
        if not number:
            drain(archive)
    with archive.database.write() as connection:
        made = connection.execute(sa.select(features).limit(1)).one()._asdict()
        del made["id"]
        waiting = connection.scalars(jobs.delete().returning(jobs.c.instance_id)).all()
        rows = [made | {"instance_id": instance_id} for instance_id in waiting]
        ids = connection.scalars(features.insert().returning(features.c.id), rows).all()
        change_log.record(connection, made["version_id"], sorted(ids))
    archive.index.refresh()
    archive.database.engine.dispose()


def timed(folder, command):
    subprocess.run(["sync", "-f", folder], check=True)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    environment = {"PATH": f"{HAUSTRA.parent}:{os.environ['PATH']}"}
    options = {"cwd": folder, "env": environment, "stdout": subprocess.DEVNULL, "check": True}
    return seconds(subprocess.run, command, shell=True, **options)


def measure(folder, template, count):
    archive = open_archive(Settings(data=folder / "data", database_url=None, redis_url=None))
    add_frames(archive, template, range(count))
    parts = folder / "data/haustra.sqlite", *folder.glob("data/objects/*/*")
    size = f"{count:,} frames, {sum(path.stat().st_size for path in parts) / 1e9:.2f} GB"
    for step, commands in STEPS.items():
        say(f"{step}, {size}")
        if step == "Later backup":
            add_frames(archive, template, range(count, count + max(count // 100, 1)))
        ours, theirs = (timed(folder, command) for command in commands)
        yield size, step, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[300, 3000])
    grain = np.random.default_rng(0).normal(0, 2, (1080, 1920, 3))
    picture = np.clip(cv2.resize(rendered(0, size=384), (1920, 1080)) + grain, 0, 255)
    template, rows = image(picture.astype(np.uint8)), []
    for count in parser.parse_args().frames:
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(Path(folder), template, count)
    table(["Archive", "Step", "Haustra, s", "cp and sha256sum, s", "Haustra's speed"], rows)


if __name__ == "__main__":
    main()

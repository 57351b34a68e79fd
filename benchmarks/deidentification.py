"""Plant identifiers in real frames and their headers, export them, and look for what is left.

    HAUSTRA_TEST_DATA=FOLDER python -m benchmarks.deidentification [--keep FOLDER]

docs/evaluation/de-identification.md has the method and the figures.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyarrow import parquet

from benchmarks.cleaning import picture, share, stills
from benchmarks.report import table, track
from harness import identified, planting
from harness.deployment import Deployment
from harness.exporting import rows
from harness.in_process import put
from harness.lesions import lesion, read
from haustra.audit import audit_log
from haustra.catalog import lookup
from haustra.export import projects
from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import decode_picture, encode_jpeg

_EXAM_FRAMES = 5
_ENOUGH_TISSUE = 0.8


@dataclass(frozen=True)
class Sent:
    sha256: str
    jpeg: bytes
    canvas: planting.Canvas


def send(server, canvas, exam, number=1, quality=90):
    jpeg = encode_jpeg(canvas.rgb, int(quality))
    dataset = identified.image(jpeg, f"exam {exam}", number)
    put(server.archive, dataset)
    instance = read(server.archive, lookup.find_instance, dataset.SOPInstanceUID)
    lesion(server.archive, instance, **identified.FINDINGS)
    return Sent(instance.sha256, jpeg, planting.Canvas(None, canvas.tissue, canvas.glyphs))


class Export:
    """What `haustra export` makes of an archive."""

    def __init__(self, server, *options):
        self.folder = server.folder / "out"
        server.run("export", self.folder, "--project", "planted", *options)
        project = read(server.archive, projects.find, audit_log.command_line(), "planted")
        self._name = lambda sent: project.pseudonyms.name("frame", sent.sha256, 1)
        self._rows = {row["frame_id"]: row for row in rows(self.folder, "manifest")}
        self._reasons = {row["frame_id"]: row["reason"] for row in rows(self.folder, "left_out")}

    def reason(self, sent):
        return self._reasons.get(self._name(sent))

    def shown(self, sent):
        """The pixels of the whole frame that the exported picture shows."""
        shown = np.zeros_like(sent.canvas.tissue)
        if not self.reason(sent):
            row = self._rows[self._name(sent)]
            rgb, out = decode_picture(sent.jpeg), picture(self.folder / row["image"])
            mask = picture(self.folder / row["mask"])[..., 0] > 0
            window = find_field_of_view(rgb).window
            assert (out == rgb[window] * mask[..., None]).all(), "The picture is not in its place"
            shown[window] = mask
        return shown

    def files_with_identifiers(self):
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        return sum(bool(identified.found_in(_opened(path))) for path in files), len(files)

    def invalid_objects(self):
        files = list(self.folder.glob("dicom/*"))
        said = (subprocess.run(["dciodvfy", path], capture_output=True).stderr for path in files)
        return sum(b"Error" in text or b"VLEndoscopic" not in text for text in said), len(files)


def _opened(path):
    """A file's name and bytes, and a Parquet file's values too, which are compressed."""
    values = parquet.read_table(path).to_pydict() if path.suffix == ".parquet" else ""
    return f"{path.name}{values}".encode() + path.read_bytes()


@contextmanager
def empty_archive(keep, name):
    with tempfile.TemporaryDirectory(prefix="haustra-bench-") as folder:
        server = Deployment(Path(folder))
        server.run("opt-out", "list")  # Any command makes the database.
        yield server
        if keep:
            shutil.move(server.folder / "out", keep / name)


def report_planted(title, exams, keep):
    with empty_archive(keep, title) as server:
        rng, sent = np.random.default_rng(0), []
        for exam, frames in enumerate(exams):
            for number, (canvas, overlay) in enumerate(frames, 1):
                sent.append((send(server, canvas, exam, number, rng.integers(75, 96)), overlay))
        export = Export(server, "--dicom")
        shown = ((export.shown(one), one.canvas) for one, _ in sent)
        left, kept = np.array([(share(s, c.glyphs), share(s, c.tissue)) for s, c in shown]).T
        figures = {
            "Frames": len(sent),
            "With any planted pixel left": np.count_nonzero(left),
            "Exported with 80% of their tissue": f"{np.mean(kept >= _ENOUGH_TISSUE):.1%}",
            "Median tissue kept": f"{np.median(kept):.1%}",
            "Held back": dict(Counter(filter(None, (export.reason(one) for one, _ in sent)))),
            "Files with an identifier": "{} of {}".format(*export.files_with_identifiers()),
            "Objects that dciodvfy faults": "{} of {}".format(*export.invalid_objects()),
        }
    table([title, ""], figures.items())
    leaks = [(o, part) for (_, o), part in zip(sent, left, strict=True) if part]
    table(
        ["Ink", "Font", "Size, of the field's height", "Planted pixels left"],
        sorted([o.ink, o.font, f"{o.size:.1%}", f"{part:.1%}"] for o, part in leaks),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="Use the other frames and fonts.")
    parser.add_argument("--frames", type=int, default=240)
    parser.add_argument("--keep", type=Path, help="A folder for the export, to look through.")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True)
    fonts = planting.TUNING_FONTS if options.tuning else planting.REPORT_FONTS
    rng = np.random.default_rng(1 if options.tuning else 3000)
    # An exam's frames are neighbours in one set, so they have one tower's own writing.
    sets = stills(Path(os.environ["HAUSTRA_TEST_DATA"]), options.tuning).values()
    groups = [
        paths[n : n + _EXAM_FRAMES] for paths in sets for n in range(0, len(paths), _EXAM_FRAMES)
    ]
    chosen = rng.permutation(len(groups))[: options.frames // _EXAM_FRAMES]
    exams = (
        planting.exam_frames([picture(path) for path in groups[index]], number, rng, fonts)
        for number, index in enumerate(track(chosen, "Exams"))
    )
    report_planted("Exams of five frames", exams, options.keep)


if __name__ == "__main__":
    main()

"""Measure quality and light mode, and time the way from file to field.

    HAUSTRA_TEST_DATA=FOLDER python -m benchmarks.frames

Thresholds were set on ClinicDB and on every other Kvasir-SEG still. The Kvasir-SEG figures are for
the stills between those.
"""

import os
import tempfile
import time
import timeit
from collections import Counter
from pathlib import Path

import cv2
from pydicom.pixels import pixel_array

from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra.features.light import light_mode
from haustra.features.quality import GOOD, quality
from haustra.features.view import square_view
from haustra.synthetic import tower_frame
from haustra_dicom.derived.imported_image import ImportedStudy, wrap_picture
from haustra_dicom.pixels.frames import read_frames

DEGRADATIONS = {
    "defocused, by a Gaussian of 1.5% of the height": lambda rgb: cv2.GaussianBlur(
        rgb, (0, 0), 0.015 * len(rgb)
    ),
    "smeared over 10% of the width": lambda rgb: cv2.blur(rgb, (rgb.shape[1] // 10, 1)),
    "at 15% brightness": lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.15),
    "at 4 times the brightness": lambda rgb: cv2.convertScaleAbs(rgb, alpha=4),
    "under 75% white haze": lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.25, beta=191),
}


def read(path):
    return decode_picture(path.read_bytes())


def view_of(rgb):
    return square_view(rgb, find_field_of_view(rgb))


def report_views(name, views):
    grades = [(quality(view) >= GOOD, light_mode(view).value) for view in views]
    good, modes = zip(*grades, strict=True)
    print(f"{name}: {sum(good)} of {len(good)} good; {dict(Counter(modes))}")


def degraded_view(rgb, degrade):
    """The tissue is degraded and the border is not, as in a tower."""
    field = find_field_of_view(rgb)
    return square_view(decode_picture(encode_jpeg(degrade(rgb))), field)


def report_times(picture):
    frame, _ = tower_frame(picture, 0, ["FAMILY GIVEN", "1950-01-02"], 1920, 1080)
    view = view_of(frame)
    print("Milliseconds on one thread for a 1920×1080 baseline JPEG, best of 10")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frame.dcm")
        path.write_bytes(wrap_picture(encode_jpeg(frame), ImportedStudy("1.2.3")))
        steps = {
            "read_frames": lambda: list(read_frames(path, [1])),
            "pydicom with Pillow, the baseline": lambda: pixel_array(
                path, decoding_plugin="pillow"
            ),
            "find_field_of_view": lambda: find_field_of_view(frame),
            "quality": lambda: quality(view),
            "light_mode": lambda: light_mode(view),
        }
        for name, step in steps.items():
            best = min(timeit.repeat(step, timer=time.thread_time, repeat=10, number=1))
            print(f"  {name}: {1000 * best:.1f}")


def main():
    cv2.setNumThreads(1)
    data = Path(os.environ["HAUSTRA_TEST_DATA"])
    stills = sorted(data.glob("kvasir/images/*"))[1::2]
    frames = [read(path) for path in sorted(data.glob("clinicdb/images/*"))]
    report_views("Kvasir-SEG", (view_of(read(path)) for path in stills))
    report_views("ClinicDB", map(view_of, frames))
    report_views("ClinicDB's centre crops", (view_of(rgb[44:244, 92:292]) for rgb in frames))
    for name, degrade in DEGRADATIONS.items():
        report_views(f"Kvasir-SEG {name}", (degraded_view(read(path), degrade) for path in stills))
    report_times(frames[0][44:244, 92:292])


if __name__ == "__main__":
    main()

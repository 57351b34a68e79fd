"""Measure the field of view on real towers' frames, and on rendered screens with new seeds.

    HAUSTRA_TEST_DATA=FOLDER python -m benchmarks.field_of_view [--tuning]

The network saw no real frame in training. Its design and thresholds were chosen on the tuning half:
BKAI's even days and every other Kvasir-SEG still. The default is the other half.
"""

import csv
import os
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks.frames import read
from haustra import synthetic
from haustra.features.field_of_view import find_field_of_view
from haustra.features.masks import outlines
from haustra.synthetic.screens import random_screen

LEAST_KEPT, MOST_ASTRAY = 0.95, 0.005
"""A field is right if it keeps this much of the true one, and no more of it lies outside that."""
BKAI_ROWS = 959
"""The height of BKAI's frames that have no status bar. In the others, the bar begins below it."""


def kept_and_astray(rgb, truth):
    mask = find_field_of_view(rgb).frame_mask(*rgb.shape[:2])
    both = np.count_nonzero(mask & truth)
    return both / np.count_nonzero(truth), 1 - both / np.count_nonzero(mask)


def report_fields(name, shares):
    kept, astray = np.array(shares).T
    right = (kept >= LEAST_KEPT) & (astray <= MOST_ASTRAY)
    print(f"{name}: right in {right.sum()} of {len(right)}")
    print(f"  of the true field, kept: {kept.mean():.1%}, at worst {kept.min():.1%}")
    print(f"  of the found field, outside it: {astray.mean():.3%}, at worst {astray.max():.2%}")


def bkai_disc(folder):
    """The tower's one field, from the median of many frames, in which all tissue is lit."""
    tops = [read(path)[:BKAI_ROWS, :, 0] for path in sorted(folder.glob("images/*"))[::8]]
    lit = (np.median(tops, axis=0) > 40).view(np.uint8)
    solid = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((21, 21), np.uint8)).view(np.bool_)
    disc = np.zeros_like(lit)
    cv2.fillConvexPoly(disc, cv2.convexHull(max(outlines(solid), key=cv2.contourArea)), 1)
    return disc.view(np.bool_)


def report_bkai(folder, half):
    with (folder / "labels.csv").open() as file:
        names = [row["file"] for row in csv.DictReader(file) if int(row["day"]) % 2 == half]
    disc, shares = bkai_disc(folder), []
    for name in names:
        rgb = read(folder / "images" / name)
        shares.append(kept_and_astray(rgb, np.pad(disc, [(0, len(rgb) - BKAI_ROWS), (0, 0)])))
    report_fields("BKAI", shares)


def report_rendered(count=300):
    seeds = range(synthetic.FIRST_HELD_OUT_SEED, synthetic.FIRST_HELD_OUT_SEED + count)
    views = [
        synthetic.render(synthetic.random_scene(n), synthetic.random_look(n)).rgb
        for n in seeds[:30]
    ]
    screens = (random_screen(seed, np.stack(views), 576) for seed in seeds)
    shares = [kept_and_astray(s.rgb, (s.aperture > 127) & (s.overlay == 0)) for s in screens]
    report_fields("Rendered screens", shares)


def report_kvasir(folder, paths):
    kept, black = [], []
    for path in paths:
        rgb, polyp = read(path), read(next(folder.glob(f"masks/{path.stem}.*")))[..., 0] > 127
        field = find_field_of_view(rgb)
        kept.append((np.count_nonzero(polyp[field.window] & field.mask), polyp.sum()))
        black.append(np.mean(rgb[field.window][field.mask].max(axis=1) < 3))
    inside, total = np.array(kept).T
    print(f"Kvasir-SEG, {len(paths)} stills")
    print(
        f"  polyp pixels kept: {inside.sum() / total.sum():.2%}, at worst {min(inside / total):.1%}"
    )
    print(f"  black pixels in the field: {np.mean(black):.3%}, at worst {max(black):.1%}")


def report_stability(folder):
    boxes = defaultdict(list)
    with (folder / "sequences.csv").open() as file:
        for name, sequence in list(csv.reader(file))[1:]:
            field = find_field_of_view(read(next(folder.glob(f"images/{Path(name).stem}.*"))))
            boxes[sequence].append([(side.start, side.stop) for side in field.window])
    shifts = np.concatenate(
        [np.abs(box - np.median(box, axis=0)).max(axis=(1, 2)) for box in boxes.values()]
    )
    print(f"ClinicDB, {len(shifts)} frames")
    print(f"  box within 1 pixel of its sequence's median: {np.mean(shifts <= 1):.1%}")
    print(f"  at worst: {shifts.max():.0f} pixels")


def main():
    data, half = Path(os.environ["HAUSTRA_TEST_DATA"]), 0 if "--tuning" in sys.argv else 1
    report_bkai(data / "bkai", half)
    report_kvasir(data / "kvasir", sorted(data.glob("kvasir/images/*"))[half::2])
    report_stability(data / "clinicdb")
    report_rendered()


if __name__ == "__main__":
    main()

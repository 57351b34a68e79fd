"""Count the pairs of unrelated frames that are verified, and the copies that still are.

    HAUSTRA_TEST_DATA=... python -m benchmarks.false_matches

A grade is `strong` exactly when its pair is verified. BKAI's frames of different days are taken to
show different patients. The constants of `matching/tissue.py` were chosen with its even days and
with other instruments; the figures are for its odd days.
"""

import argparse
import csv
import os
from itertools import permutations
from pathlib import Path

import cv2
import numpy as np

from benchmarks.report import say, table
from harness.instruments import instrument, with_instrument
from haustra import matching
from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra.features.keypoints import keypoints_of
from haustra.features.view import FieldOfView, resize
from haustra_workers.datasets import read_colour

INSTRUMENTS, FRAMES_EACH = 12, 8
FIRST_HELD_OUT_INSTRUMENT = 1000


def in_found_field(rgb):
    return keypoints_of(rgb, find_field_of_view(rgb))


def in_whole_screen(rgb):
    return keypoints_of(rgb, FieldOfView.whole(*rgb.shape[:2]))


def is_verified(ours, theirs):
    tie = np.zeros(1, np.float32)
    return matching.compare(ours, [theirs], tie, zoom=False, paper=False)[0].verified


def between_days(days, keypoints):
    """Each pair is asked both ways. Those that are verified are named, to be looked at."""
    verdicts = []
    for first, second in permutations(days, 2):
        if days[first] != days[second]:
            verdicts.append(is_verified(keypoints[first], keypoints[second]))
            if verdicts[-1]:
                say(f"Verified: {first.name} and {second.name}")
    return verdicts


def with_instruments(days, first_seed, *, turned):
    """Each instrument is laid over one frame of each of some days."""
    verdicts = []
    for seed in range(first_seed, first_seed + INSTRUMENTS):
        rng, drawn, keypoints = np.random.default_rng(seed), instrument(seed), []
        for day in rng.choice(sorted(set(days.values())), FRAMES_EACH, replace=False):
            file = rng.choice([file for file in days if days[file] == day])
            rgb = with_instrument(read_colour(file), drawn, rng, turned=turned)
            keypoints.append(in_found_field(rgb))
        verdicts += [is_verified(*both) for both in permutations(keypoints, 2)]
    return verdicts


def degraded(rgb):
    """Half as wide, 15% darker, and saved at a JPEG quality of 50."""
    small = resize(rgb, rgb.shape[1] // 2, rgb.shape[0] // 2)
    return decode_picture(encode_jpeg(cv2.convertScaleAbs(small, alpha=0.85), 50))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tuning", action="store_true", help="Use the even days instead.")
    options, folder = parser.parse_args(), Path(os.environ["HAUSTRA_TEST_DATA"]) / "bkai"
    with (folder / "labels.csv").open() as file:
        dated = [row for row in csv.DictReader(file) if row["day"].isdigit()]
    chosen = [row for row in dated if (int(row["day"]) % 2 == 0) == options.tuning]
    days = {folder / "images" / row["file"]: int(row["day"]) for row in chosen}
    print(f"{len(days)} frames of {len(set(days.values()))} days\n")

    found, whole, copies = {}, {}, []
    for file in days:
        rgb = read_colour(file)
        found[file], whole[file] = in_found_field(rgb), in_whole_screen(rgb)
        copies.append(is_verified(in_found_field(degraded(rgb)), found[file]))
    seed = 0 if options.tuning else FIRST_HELD_OUT_INSTRUMENT
    verdicts = {
        "Different days": between_days(days, found),
        "Different days, the screen taken whole": between_days(days, whole),
        "One instrument, shifted": with_instruments(days, seed, turned=False),
        "One instrument, also turned and scaled": with_instruments(days, seed, turned=True),
        "A frame and its degraded copy": copies,
        "A frame and itself, taken whole": [is_verified(whole[f], found[f]) for f in days],
    }
    rows = [(name, f"{sum(each):,} of {len(each):,}") for name, each in verdicts.items()]
    table(["Pairs", "Verified"], rows)


if __name__ == "__main__":
    main()

"""Duplicates and close-ups

Beside the second paper's pipeline, written plainly with NumPy and OpenCV. All 334 Kvasir-SEG frames
are stored. Queries are altered close-ups of frames held out from tuning: 10% of the area for
`zoom`, and 90% for `duplicate`. Each time is one thread's CPU time from the decoded query to the
ranking, with the same number of candidates. The plain pipeline has its descriptors ready in memory,
while Haustra's times include unpacking the stored ones, and the geometric check.
"""

import os
import shelve
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks import cache
from benchmarks.report import table, track
from haustra import matching
from haustra.features.colour import Colour, colour_of
from haustra.features.field_of_view import find_field_of_view
from haustra.features.keypoints import Keypoints, keypoints_of
from haustra.scan.top_k import Candidates
from haustra_workers.datasets import colour_files, read_colour
from haustra_workers.evaluation.close_ups import cut
from haustra_workers.evaluation.groups import read_groups
from haustra_workers.evaluation.histogram_methods import OURS, Describer, Gallery


def fuzzy_histogram(hsv):
    hue = np.clip(hsv[..., 0].ravel() / 6 - 0.5, 0, 29)
    saturation = np.clip(hsv[..., 1].ravel() / 8 - 0.5, 0, 31)
    counts = np.zeros(960)
    for h, h_share in ((np.floor(hue), 1 - hue % 1), (np.ceil(hue), hue % 1)):
        for s, share in (
            (np.floor(saturation), 1 - saturation % 1),
            (np.ceil(saturation), saturation % 1),
        ):
            counts += np.bincount((h * 32 + s).astype(int), h_share * share, 960)
    return counts


def plain_features(rgb):
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)
    parts = [
        fuzzy_histogram(p) for row in np.array_split(hsv, 3) for p in np.array_split(row, 3, 1)
    ]
    histograms = np.array([sum(parts), *parts], np.float32)
    histograms -= histograms.mean(axis=1, keepdims=True)
    histograms /= np.linalg.norm(histograms, axis=1, keepdims=True)
    _, descriptors = cv2.SIFT.create().detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None)
    return histograms, np.empty((0, 128), np.float32) if descriptors is None else descriptors


def plain_matches(ours, theirs):
    if len(ours) == 0 or len(theirs) < 2:
        return 0
    neighbours = cv2.FlannBasedMatcher().knnMatch(ours, theirs, k=2)
    return len({a.trainIdx for a, b in neighbours if a.distance < 0.8 * b.distance})


def plain_search(stored):
    histograms = np.stack([frame[0] for frame in stored])

    def search(rgb, zoom):
        ours, descriptors = plain_features(rgb)
        if zoom:
            scores = np.sort(histograms @ ours[0], axis=1)[:, -2:].mean(axis=1)
        else:
            scores = histograms.reshape(len(stored), -1) @ ours.ravel()
        rows = np.argsort(-scores)[: matching.candidate_count(zoom, paper=True)]
        return rows[np.argmax([plain_matches(descriptors, stored[row][1]) for row in rows])]

    return search


def our_features(rgb):
    field = find_field_of_view(rgb)
    return colour_of(rgb, field), keypoints_of(rgb, field)


def our_search(stored, paper):
    columns = matching.columns(*zip(*stored, strict=True))
    colours, blobs = ([frame[part].to_bytes() for frame in stored] for part in range(2))

    def search(rgb, zoom):
        colour, keypoints = our_features(rgb)
        rows, scores = matching.shortlist(
            colour,
            columns,
            Candidates(np.ones(len(stored), bool)),
            matching.candidate_count(zoom, paper),
            zoom=zoom,
            paper=paper,
            keypoints=keypoints,
            load=lambda rows: [Colour.from_bytes(colours[row]) for row in rows],
        )
        targets = [Keypoints.from_bytes(blobs[row]) for row in rows]
        compared = matching.compare(keypoints, targets, scores, zoom=zoom, paper=paper)
        return rows[np.argmax([comparison.score for comparison in compared])]

    return search


def close_ups(files, count, area):
    rng = np.random.default_rng(0)
    for number in 2 * np.linspace(0, len(files) // 2 - 1, count).astype(int) + 1:
        rgb = read_colour(files[number])
        yield number, cut(rgb, find_field_of_view(rgb), area, rng, altered=True).rgb


def timed(searches, queries, zoom):
    baseline = None
    for search in searches.values():
        search(queries[0][1], zoom)
        start = time.process_time()
        right = np.mean([search(rgb, zoom) == number for number, rgb in queries])
        each = (time.process_time() - start) / len(queries)
        baseline = baseline or each
        yield f"{1000 * each:,.0f} ms, {baseline / each:.1f}×; top 1 {right:.2f}"


def report_video(folder):
    """Every frame of the sequences held out from tuning asks for duplicates among all others."""
    grouped = read_groups(folder)
    describe = Describer([OURS])
    gallery = Gallery([describe(read_colour(file)) for file in grouped.files], zoom=False)
    asked, right, fooled = np.flatnonzero(grouped.groups % 2), [], 0
    for number in asked:
        found = gallery.search(gallery.frames[number], without=np.array([number]))
        own = grouped.groups == grouped.groups[number]
        right += [found[0][1].verified] if own[found[0][0]] else []
        fooled += any(comparison.verified and not own[row] for row, comparison in found)
    print(
        f"On {len(asked)} frames of ClinicDB's held-out sequences, with all 329 stored, "
        f"`duplicate` gave {len(right)} first results from the query's sequence, and verified "
        f"{sum(right)} of them. It verified a frame of another sequence for {fooled}."
    )


def main():
    cv2.setNumThreads(1)
    data = Path(os.environ["HAUSTRA_TEST_DATA"])
    files = colour_files(data / "kvasir")
    with shelve.open(cache.folder("matching") / "matching") as store:
        if "plain" not in store:
            store["plain"] = [plain_features(read_colour(f)) for f in track(files, "Plain SIFT")]
        searches = {"Plain": plain_search(store["plain"])}
    stored = [our_features(read_colour(file)) for file in track(files, "Haustra")]
    searches |= {f"`method={m}`": our_search(stored, m == "paper") for m in ("paper", "best")}
    zoom, duplicate = list(close_ups(files, 40, 0.1)), list(close_ups(files, 10, 0.9))
    table(
        ["", *searches],
        [
            ["`zoom`, 40 queries", *timed(searches, zoom, True)],
            ["`duplicate`, 10 queries", *timed(searches, duplicate, False)],
        ],
    )
    report_video(data / "clinicdb")


if __name__ == "__main__":
    main()

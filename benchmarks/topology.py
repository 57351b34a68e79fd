"""Time exact topology search beside FAISS's flat L1 scan, and check it against brute force.

    python benchmarks/topology.py --cache FOLDER

Pruning depends on the data, so the gallery is made of rendered depth maps. A million renders would
take hours: SCENES distinct scenes are rendered at 96 pixels, and each frame is one of them, drawn
at random, then rolled, mirrored or not, shifted by up to 8% and zoomed by 1.1 to 1.5. Each frame
goes through the server's own `normalise`, `shape_of` and `columns`. Queries are unaltered renders
of other scenes. None has a true match, which is the hard case for pruning.

The first run builds the gallery, in about eight minutes and 2 GB. FAISS needs 4 GB of memory.
Queries run one at a time, on memory maps that are in the page cache. Haustra uses one thread, and
FAISS may use every core.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import cv2
import faiss
import numpy as np
from rich.progress import track

from haustra.features.depth_map import normalise
from haustra.features.view import SIZE
from haustra.index.candidates import Candidates, best
from haustra.render import random_scene, render_depth
from haustra.topology import COLUMNS, Distance, columns, distances, kernels, nearest, shape_of
from haustra.topology.disc import turned
from haustra.topology.distance import POWERS, from_gaps

FIRST_SEED = 2_000_000_000
SCENES, SIDE = 8_000, 96
SIZES = 10_000, 1_000_000
QUERIES, K = 50, 10
FAISS_QUERIES = 10
SLOW_CHECKS = 1
"""Brute force with roll or logarithms takes seconds a query at full size, so it checks so many."""
BATCH = 1_000
TISSUE = np.ones((SIZE, SIZE), bool)


def rendered(seed):
    return render_depth(random_scene(seed), SIDE)


def another_view(depth, rng):
    centre = (SIDE - 1) / 2
    warp = cv2.getRotationMatrix2D((centre, centre), rng.uniform(0, 360), rng.uniform(1.1, 1.5))
    warp[:, 2] += SIDE * rng.uniform(-0.08, 0.08, 2)
    source = cv2.flip(depth, 1) if rng.random() < 0.5 else depth
    return cv2.warpAffine(source, warp, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)


def build_gallery(cache, folder):
    if not (scenes := cache / "scenes.npy").exists():
        np.save(scenes, [rendered(FIRST_SEED + i) for i in track(range(SCENES), "Rendering")])
    depths, rng = np.load(scenes), np.random.default_rng(0)
    unfinished = folder.with_suffix(".part")
    unfinished.mkdir(exist_ok=True)
    files = {
        name: np.memmap(unfinished / name, t, "w+", 0, SIZES[-1]) for name, t in COLUMNS.items()
    }
    for start in track(range(0, SIZES[-1], BATCH), "Describing"):
        views = (another_view(depths[i], rng) for i in rng.integers(SCENES, size=BATCH))
        for name, rows in columns([shape_of(normalise(view, TISSUE)) for view in views]).items():
            files[name][start : start + BATCH] = rows
    unfinished.rename(folder)


def open_gallery(cache):
    if not (folder := cache / "gallery").exists():
        cache.mkdir(parents=True, exist_ok=True)
        build_gallery(cache, folder)
    return {name: np.memmap(folder / name, dtype, "r") for name, dtype in COLUMNS.items()}


def brute_force(query, stored, distance, roll):
    if not roll:
        return distances(query.lines, stored["lines"], distance)
    discs = np.asarray(stored["disc"]).reshape(-1, query.disc.size)
    turns, power = [turn.flatten() for turn in turned(query.disc)], POWERS[distance]
    least = [
        np.min([kernels.gaps(turn, discs, rows, power) for turn in turns], axis=0)
        for rows in np.arange(len(discs)).reshape(-1, BATCH)
    ]
    return from_gaps(np.concatenate(least), query.disc.size, power)


def timed(search, queries, clock):
    """Milliseconds and answers, after one call to compile and warm up."""
    search(queries[-1])
    milliseconds, answers = [], []
    for query in queries:
        start = clock()
        answers.append(search(query))
        milliseconds.append(1000 * (clock() - start))
    return milliseconds, answers


def time_faiss(queries, lines, clock):
    flat = lines.reshape(len(lines), -1)
    index = faiss.IndexFlat(flat.shape[1], faiss.METRIC_L1)
    # Reserving the room first keeps growth from doubling the memory.
    index.codes.resize(len(flat) * index.code_size)
    index.codes.resize(0)
    for start in range(0, len(flat), BATCH):
        index.add(flat[start : start + BATCH].astype(np.float32))
    vectors = [query.lines.reshape(1, -1).astype(np.float32) for query in queries]
    return timed(lambda vector: index.search(vector, K)[0][0] / SIZE, vectors, clock)


def cases(size):
    """(label, candidates, k, distance, roll)."""
    everything = Candidates(np.ones(size, bool))
    exams = np.arange(size, dtype=np.int32) // 30
    draw = np.random.default_rng(1).random(size)[exams]
    yield "mae", everything, K, Distance.MAE, False
    yield "mae, exams of 30", Candidates(everything.allowed, exams), K, Distance.MAE, False
    for share in (0.5, 0.05):
        label = f"mae, {share:.0%} of the exams"
        yield label, Candidates(draw < share, exams), K, Distance.MAE, False
    yield "mae, top 1000", everything, 1000, Distance.MAE, False
    for distance in list(Distance)[1:]:
        yield distance.value, everything, K, distance, False
    for distance in POWERS:
        yield f"{distance} with roll", everything, K, distance, True


def show(label, milliseconds, baseline, note):
    median = np.median(milliseconds)
    print(f"{label:26}{median:10.2f}{max(milliseconds):10.2f}{baseline / median:9.1f}×  {note}")


def compare(stored, queries, clock):
    """Print one size's table, and return whether every checked answer was right."""
    size = len(stored["lines"])
    print(f"\n{f'{size:,} frames':26}{'median ms':>10}{'worst ms':>10}{'vs FAISS':>10}  checked")
    milliseconds, theirs = time_faiss(queries[:FAISS_QUERIES], stored["lines"], clock)
    baseline = np.median(milliseconds)
    show("FAISS IndexFlat, L1", milliseconds, baseline, "")
    right = []
    for label, candidates, k, distance, roll in cases(size):
        search = partial(
            nearest, columns=stored, candidates=candidates, k=k, distance=distance, roll=roll
        )
        milliseconds, answers = timed(search, queries, clock)
        slow = size > SIZES[0] and (roll or distance == Distance.JENSEN_SHANNON)
        checks = SLOW_CHECKS if slow else QUERIES if label == "mae" else FAISS_QUERIES
        equal = []
        for query, answer in zip(queries[:checks], answers, strict=False):
            expected = best(-brute_force(query, stored, distance, roll), candidates, k)
            equal.append(np.array_equal(answer.rows, expected))
        note = f"{sum(equal)}/{len(equal)} equal brute force"
        if label == "mae":
            same = [np.array_equal(a.distances, b) for a, b in zip(answers, theirs, strict=False)]
            note += f", {sum(same)}/{len(same)} equal FAISS"
            equal += same
        show(label, milliseconds, baseline, note)
        right += equal
    return all(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, required=True, help="folder that keeps the gallery")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    gallery = open_gallery(options.cache)
    seeds = range(FIRST_SEED + SCENES, FIRST_SEED + SCENES + QUERIES)
    queries = [shape_of(normalise(rendered(seed), TISSUE)) for seed in seeds]
    parts = [{name: column[:size] for name, column in gallery.items()} for size in SIZES]
    verdicts = [compare(part, queries, clock) for part in parts]
    if not all(verdicts):
        raise SystemExit("An answer differs from brute force.")


if __name__ == "__main__":
    main()

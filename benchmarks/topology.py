"""Exact topology search

Each distance is timed beside FAISS's flat L1 scan, and its answers are checked against brute force.
Pruning depends on the data, so the frames are rolled, mirrored, shifted and zoomed views of 8,000
rendered scenes. The queries come from other scenes, so none has a true match to tighten the limit.
Haustra uses one thread, and FAISS may use every core. Times are for the top 10, with the slowest
query in brackets.
"""

import time
from functools import partial

import cv2
import faiss
import numpy as np

from benchmarks import cache
from benchmarks.report import table, track
from haustra.features.depth_map import normalise
from haustra.features.disc import turned
from haustra.features.shape import shape_of
from haustra.features.view import SIZE
from haustra.scan.top_k import Candidates, best
from haustra.synthetic import random_scene, render_depth
from haustra.topology import COLUMNS, Distance, columns, distances, kernels, nearest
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


def build_gallery(folder):
    if not (scenes := folder.with_name("scenes.npy")).exists():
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


def open_gallery():
    if not (folder := cache.folder("topology") / "gallery").exists():
        build_gallery(folder)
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


def timed(search, queries):
    """Milliseconds and answers, after one call to compile and warm up."""
    search(queries[-1])
    milliseconds, answers = [], []
    for query in queries:
        start = time.perf_counter()
        answers.append(search(query))
        milliseconds.append(1000 * (time.perf_counter() - start))
    return milliseconds, answers


def time_faiss(queries, lines):
    flat = lines.reshape(len(lines), -1)
    index = faiss.IndexFlat(flat.shape[1], faiss.METRIC_L1)
    # Reserving the room first keeps growth from doubling the memory.
    index.codes.resize(len(flat) * index.code_size)
    index.codes.resize(0)
    for start in range(0, len(flat), BATCH):
        index.add(flat[start : start + BATCH].astype(np.float32))
    vectors = [query.lines.reshape(1, -1).astype(np.float32) for query in queries]
    return timed(lambda vector: index.search(vector, K)[0][0] / SIZE, vectors)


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


def cell(milliseconds):
    return f"{np.median(milliseconds):.1f} ({max(milliseconds):.1f})"


def compare(stored, queries):
    """Each search's times, and whether each answer that was checked is right."""
    size = len(stored["lines"])
    milliseconds, theirs = time_faiss(queries[:FAISS_QUERIES], stored["lines"])
    times, right = {"FAISS flat L1": milliseconds}, []
    for label, candidates, k, distance, roll in cases(size):
        search = partial(
            nearest, columns=stored, candidates=candidates, k=k, distance=distance, roll=roll
        )
        times[label], answers = timed(search, queries)
        slow = size > SIZES[0] and (roll or distance == Distance.JENSEN_SHANNON)
        checks = SLOW_CHECKS if slow else QUERIES if label == "mae" else FAISS_QUERIES
        for query, answer in zip(queries[:checks], answers, strict=False):
            expected = best(-brute_force(query, stored, distance, roll), candidates, k)
            right.append(np.array_equal(answer.rows, expected))
        if label == "mae":
            right += map(np.array_equal, (answer.distances for answer in answers), theirs)
    return times, right


def main():
    gallery = open_gallery()
    seeds = range(FIRST_SEED + SCENES, FIRST_SEED + SCENES + QUERIES)
    queries = [shape_of(normalise(rendered(seed), TISSUE)) for seed in seeds]
    parts = [{name: column[:size] for name, column in gallery.items()} for size in SIZES]
    (small, right), (large, also_right) = (compare(part, queries) for part in parts)
    faiss_ms = np.median(large["FAISS flat L1"])
    table(
        ["Median ms", *(f"{size:,} frames" for size in SIZES), "Against FAISS"],
        [
            [label, cell(small[label]), cell(times), f"{faiss_ms / np.median(times):.1f}×"]
            for label, times in large.items()
        ],
    )
    assert all(right + also_right), "An answer differs from brute force"
    print(f"All {len(right + also_right)} answers that were checked were exact.")


if __name__ == "__main__":
    main()

"""Measure how well topology search finds a site again after any roll, and how true its angle is.

    python -m benchmarks.roll

Each group is one rendered scene, from cameras moved by up to 10% of the lumen's radius, turned by
up to 5° and rolled at random. Every frame queries the rest of its gallery. The angle is compared
with the difference of the two rolls, so its error includes what the other moves add.

Distorted depth stands for an imperfect estimator: each map is blurred, raised to a random power and
multiplied by a smooth random field. `haustra evaluate` measures real estimators.
"""

import cv2
import numpy as np
from scipy.stats import spearmanr

from haustra.features.depth_map import normalise
from haustra.features.shape import shape_of
from haustra.features.view import SIZE
from haustra.scan.top_k import Candidates
from haustra.synthetic import random_scene, render_depth, revisit
from haustra.topology import Distance, columns, nearest

FIRST_SEED = 2_200_000_000
GALLERIES, GROUPS, FRAMES = 5, 28, 5
SIDE = 96
DISTORTIONS = 0, 0.15, 0.3
SEARCHES = (Distance.MAE, False), (Distance.MAE, True), (Distance.RMSE, True)


def rendered_gallery(number, rng):
    """Depth maps, group after group, and the degrees by which each is rolled anticlockwise."""
    rolls = rng.uniform(0, 360, (GROUPS, FRAMES))
    depths = []
    for seed, group in enumerate(rolls, FIRST_SEED + number * GROUPS):
        scene = random_scene(seed)
        views = (revisit(scene, seed * FRAMES + i, roll=roll) for i, roll in enumerate(group))
        depths += [render_depth(view, SIDE) for view in views]
    return depths, rolls.ravel()


def distorted(depth, strength, rng):
    if not strength:
        return depth
    broad, local = (
        cv2.resize(rng.standard_normal((knots, knots)), depth.shape, interpolation=cv2.INTER_CUBIC)
        for knots in (3, 7)
    )
    logarithm = np.log(depth)
    error = strength * logarithm.std() * (broad + 0.6 * local)
    blurred = cv2.GaussianBlur(logarithm, (0, 0), 1.5)
    return np.exp((blurred + error) * rng.lognormal(0, strength)).astype(np.float32)


def first_results(shapes, rolls, distance, roll):
    """For each frame, whether its first result is of its group, and that result's angle error."""
    stored = columns(shapes)
    for query, shape in enumerate(shapes):
        others = Candidates(np.arange(len(shapes)) != query)
        found = nearest(shape, stored, others, 1, distance, roll)
        row = found.rows[0]
        error = (found.angles[0] if roll else 0) - (rolls[query] - rolls[row])
        yield row // FRAMES == query // FRAMES, abs((error + 180) % 360 - 180)


def report(galleries, strength, rng):
    tissue = np.ones((SIZE, SIZE), bool)
    described, correlations = [], []
    for depths, rolls in galleries:
        seen = [distorted(depth, strength, rng) for depth in depths]
        correlations += [spearmanr(*pair, axis=None)[0] for pair in zip(depths, seen, strict=True)]
        described.append(([shape_of(normalise(depth, tissue)) for depth in seen], rolls))
    print(f"\nRank correlation with true depth: {np.mean(correlations):.3f}")
    for distance, roll in SEARCHES:
        results = [row for gallery in described for row in first_results(*gallery, distance, roll)]
        errors = [error for right, error in results if right]
        line = f"{distance:5}{'disc' if roll else 'lines':6}top 1 {len(errors) / len(results):.3f}"
        if roll:
            median, high = np.percentile(errors, [50, 95])
            line += f", angle error: median {median:.1f}°, 95th percentile {high:.1f}°"
        print(line)


def main():
    rng = np.random.default_rng(0)
    galleries = [rendered_gallery(number, rng) for number in range(GALLERIES)]
    for strength in DISTORTIONS:
        report(galleries, strength, rng)


if __name__ == "__main__":
    main()

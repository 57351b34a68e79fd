"""Depth

Haustra's estimator gives depth and an embedding, and DPT-Large depth alone. Both use every core, or
the GPU if there is one, on rendered views.
"""

import statistics
import time

import numpy as np

from benchmarks.report import table
from haustra import synthetic
from haustra_workers.depth import load_estimator


def rendered_views(count, size):
    seeds = range(synthetic.FIRST_HELD_OUT_SEED, synthetic.FIRST_HELD_OUT_SEED + count)
    frames = (
        synthetic.render(synthetic.random_scene(s), synthetic.random_look(s), size) for s in seeds
    )
    return np.stack([frame.rgb for frame in frames])


def seconds_a_frame(estimator, batch, repeats):
    """The median wall-clock and CPU seconds, after one batch to warm up."""
    views = rendered_views(batch, estimator.size)
    estimator.estimate(views)
    wall, cpu = [], []
    for _ in range(repeats):
        began, used = time.perf_counter(), time.process_time()
        estimator.estimate(views)
        wall.append(time.perf_counter() - began)
        cpu.append(time.process_time() - used)
    return statistics.median(wall) / batch, statistics.median(cpu) / batch


def main():
    ours = load_estimator("haustra")
    times = {
        "Haustra, one frame at a time": seconds_a_frame(ours, 1, 40),
        "Haustra, batches of 16": seconds_a_frame(ours, 16, 5),
        "DPT-Large": seconds_a_frame(load_estimator("dpt"), 1, 3),
    }
    dpt_wall, _ = times["DPT-Large"]
    table(
        [f"On the {ours.device.upper()}", "ms a frame", "ms of CPU", "Against DPT"],
        [
            [name, f"{wall * 1e3:,.0f}", f"{cpu * 1e3:,.0f}", f"{dpt_wall / wall:.0f}×"]
            for name, (wall, cpu) in times.items()
        ],
    )


if __name__ == "__main__":
    main()

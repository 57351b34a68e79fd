"""Frames a second of Haustra's estimator (depth and embedding) and of DPT-Large (depth alone).

    python benchmarks/depth_speed.py

Both use every core, or the GPU if there is one.
"""

import statistics
import time

import numpy as np
import psutil

from haustra import render
from haustra_workers.depth import load_estimator


def rendered_views(count, size):
    seeds = range(render.FIRST_HELD_OUT_SEED, render.FIRST_HELD_OUT_SEED + count)
    frames = (render.render(render.random_scene(s), render.random_look(s), size) for s in seeds)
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
    began = time.perf_counter()
    ours = load_estimator("haustra")
    loading = time.perf_counter() - began
    memory = psutil.Process().memory_info().rss / 1e9
    print(f"Haustra on the {ours.device} loads in {loading:.1f} s, into {memory:.2f} GB")
    times = {
        "Haustra, one frame at a time": seconds_a_frame(ours, 1, 40),
        "Haustra, batches of 16": seconds_a_frame(ours, 16, 5),
        "DPT-Large": seconds_a_frame(load_estimator("dpt"), 1, 3),
    }
    dpt_wall, dpt_cpu = times["DPT-Large"]
    for name, (wall, cpu) in times.items():
        print(
            f"{name:30}{wall * 1e3:8.1f} ms a frame ({dpt_wall / wall:5.1f}× DPT's rate)"
            f"{cpu * 1e3:9.1f} ms of CPU ({dpt_cpu / cpu:5.1f}×)"
        )


if __name__ == "__main__":
    main()

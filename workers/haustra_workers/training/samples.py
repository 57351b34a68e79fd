"""A run's samples: made once, kept as arrays in its folder, and read from there in batches."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.format import open_memmap

from haustra.errors import TooLargeError
from haustra.file_store import written_atomically
from haustra_workers.progress import progress_bar
from haustra_workers.training.recipe import Arrays, Recipe
from haustra_workers.training.sources import Sample, paired_files, paired_sample

_CHUNK = 32


def training_samples(recipe: Recipe, folder: Path) -> Arrays:
    """The recipe's prepared samples, memory-mapped. An interrupted call loses one chunk."""
    plan = recipe.plan
    items: Sequence[Any]
    make: Callable[[Any], Sample]
    if plan.data is None:
        items = range(plan.frame_seed(0), plan.frame_seed(plan.frames))
        make, origin = recipe.render, recipe.render.__qualname__
    else:
        items = paired_files(plan.data, plan.frames)
        make = partial(paired_sample, size=plan.size, bright_is_near=plan.bright_is_near)
        origin = repr([plan.bright_is_near, *(file.stat().st_mtime_ns for file in items)])
    key = hashlib.sha256(repr((origin, items, plan.size)).encode()).hexdigest()[:12]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:

        def frames_at(rows: slice) -> Arrays:
            made = [vars(sample) for sample in pool.map(make, items[rows])]
            return {name: np.stack([fields[name] for fields in made]) for name in made[0]}

        frames = _kept(folder / f"frames-{key}", len(items), frames_at, "Making frames")

    def prepared_at(rows: slice) -> Arrays:
        torch.manual_seed(plan.frame_seed(rows.start))
        return recipe.prepare({name: np.array(array[rows]) for name, array in frames.items()})

    if type(recipe).prepare is Recipe.prepare:
        return frames
    return _kept(folder / f"{plan.network}-{key}", len(items), prepared_at, "Preparing frames")


def _kept(folder: Path, count: int, make: Callable[[slice], Arrays], title: str) -> Arrays:
    """Arrays of `count` rows in `folder`, filled chunk by chunk from where the last call ended."""
    marker = folder / "rows.txt"
    done = int(marker.read_text()) if marker.exists() else 0
    with progress_bar() as progress:
        task = progress.add_task(title, total=count, completed=done)
        for start in range(done, count, _CHUNK):
            rows = slice(start, min(start + _CHUNK, count))
            chunk = make(rows)
            if start == 0:
                _allocate(folder, count, chunk)
            for name, values in chunk.items():
                array = open_memmap(folder / f"{name}.npy", "r+")
                array[rows] = values
                array.flush()
            with written_atomically(marker) as path:
                path.write_text(str(rows.stop))
            progress.update(task, completed=rows.stop)
    return {file.stem: np.load(file, mmap_mode="r") for file in sorted(folder.glob("*.npy"))}


def _allocate(folder: Path, count: int, chunk: Arrays) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # A memory map that outgrows its disk ends the process with a bus error.
    needed = count * sum(values[0].nbytes for values in chunk.values())
    if needed > (free := shutil.disk_usage(folder).free):
        raise TooLargeError(
            f"{count:,} frames need {needed / 1e9:.1f} GB in {folder.parent}, which has "
            f"{free / 1e9:.1f} GB free. Use fewer frames, a smaller size or another folder."
        )
    for name, values in chunk.items():
        open_memmap(folder / f"{name}.npy", "w+", values.dtype, (count, *values.shape[1:]))

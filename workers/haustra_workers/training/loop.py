"""The one training loop. Each step depends only on the plan, its number and the state before it."""

import json
import math
import time
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors.torch import save

from haustra.arrays import I64
from haustra.errors import HaustraError, InvalidInputError
from haustra.file_store import written_atomically
from haustra_workers.depth.runtime import best_device
from haustra_workers.progress import progress_bar
from haustra_workers.training.checkpoint import plan_as_text, restore_checkpoint, save_checkpoint
from haustra_workers.training.plan import Plan
from haustra_workers.training.recipe import Arrays, Recipe
from haustra_workers.training.samples import training_samples


def train(
    kind: type[Recipe],
    plan: Plan,
    folder: Path,
    models_dir: Path | None = None,
    checkpoint_seconds: float = 120,
) -> Path:
    """Start or resume a run in `folder`, and return its finished weights file."""
    torch.manual_seed(plan.seed)
    recipe = kind(plan, best_device(), models_dir)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", blocking=False):
            _run_steps(recipe, folder, checkpoint_seconds)
            return _write_weights(recipe, folder / f"{plan.network}.safetensors")
    except Timeout as error:
        raise InvalidInputError(f"Another run is at work in {folder}.") from error
    except OSError as error:
        raise HaustraError(f"The run's files in {folder} cannot be written ({error}).") from error


def batch_rows(plan: Plan, count: int, step: int) -> I64:
    """The samples of one step. Each pass over the `count` samples takes each once."""
    passes, places = np.divmod(np.arange(step * plan.batch, (step + 1) * plan.batch), count)
    orders = [_order(plan.seed, count, int(number)) for number in passes]
    return np.array([order[place] for order, place in zip(orders, places, strict=True)])


@lru_cache(2)
def _order(seed: int, count: int, number: int) -> I64:
    return np.random.default_rng([seed, number]).permutation(count)


def _run_steps(recipe: Recipe, folder: Path, checkpoint_seconds: float) -> None:
    plan = recipe.plan
    checkpoint = folder / f"{plan.network}.checkpoint"
    first = restore_checkpoint(checkpoint, recipe)
    samples = training_samples(recipe, folder)
    history: list[str] = []
    saved_at = time.monotonic()
    with progress_bar() as progress:
        task = progress.add_task("Training", total=plan.steps, completed=first)
        for step in range(first, plan.steps):
            losses = _step(recipe, samples, step)
            history.append(json.dumps({"step": step + 1, **losses}) + "\n")
            if step + 1 == plan.steps or time.monotonic() - saved_at >= checkpoint_seconds:
                save_checkpoint(checkpoint, recipe, step + 1)
                with checkpoint.with_suffix(".losses.jsonl").open("a" if first else "w") as log:
                    log.writelines(history)
                first, history, saved_at = step + 1, [], time.monotonic()
            shown = ", ".join(f"{name} {loss:.4f}" for name, loss in losses.items())
            progress.update(task, advance=1, description=f"Training: {shown}")


def _step(recipe: Recipe, samples: Arrays, step: int) -> dict[str, float]:
    plan = recipe.plan
    rows = batch_rows(plan, len(next(iter(samples.values()))), step)
    batch = {name: torch.from_numpy(data[rows]).to(recipe.device) for name, data in samples.items()}
    torch.manual_seed(int(np.random.SeedSequence([plan.seed, step]).generate_state(1)[0]))
    losses = recipe.step(batch, step / plan.steps)
    if not all(map(math.isfinite, losses.values())):
        raise HaustraError(f"Training diverged at step {step + 1}. Try another seed or batch size.")
    return losses


def _write_weights(recipe: Recipe, path: Path) -> Path:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in recipe.weights().items()}
    data = save(tensors, plan_as_text(recipe))
    # safetensors writes metadata in a random order, and equal runs must give equal fingerprints.
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]), sort_keys=True).encode()
    header += b" " * (-len(header) % 8)
    with written_atomically(path) as partial:
        partial.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    return path

"""A run's state between two steps."""

from dataclasses import asdict
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import nn
from torch.optim import Optimizer

from haustra.errors import InvalidInputError
from haustra.file_store import written_atomically
from haustra_workers.training.recipe import Recipe


def save_checkpoint(path: Path, recipe: Recipe, steps_done: int) -> None:
    parts = {name: part.state_dict() for name, part in _parts(recipe).items()}
    with written_atomically(path) as partial:
        torch.save({"plan": plan_as_text(recipe), "steps": steps_done, "parts": parts}, partial)


def restore_checkpoint(path: Path, recipe: Recipe) -> int:
    """Put a recipe back in its saved state, if there is one, and return the steps done."""
    if not path.exists():
        return 0
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        wanted = plan_as_text(recipe)
        if changes := [f"{name} {was}" for name, was in saved["plan"].items() - wanted.items()]:
            raise InvalidInputError(
                f"The run in {path.parent} began with {', '.join(sorted(changes))}. To resume it, "
                f"give the same options; to start afresh, delete {path.name} or use another folder."
            )
        for name, part in _parts(recipe).items():
            part.load_state_dict(saved["parts"][name])
        return int(saved["steps"])
    except (EOFError, KeyError, OSError, RuntimeError, UnpicklingError) as error:
        raise InvalidInputError(
            f"{path} is damaged, or from another version of Haustra. Delete it to start afresh."
        ) from error


def plan_as_text(recipe: Recipe) -> dict[str, str]:
    """The plan, with its data folder's name alone: folders move, and weights get handed on."""
    plan = recipe.plan
    fields = asdict(plan) | {"data": plan.data.resolve().name if plan.data else "rendered"}
    return {name: str(value) for name, value in fields.items()}


def _parts(recipe: Recipe) -> dict[str, nn.Module | Optimizer]:
    optimisers = {f"{name} optimiser": part for name, part in recipe.optimisers.items()}
    return {**recipe.modules, **optimisers}

"""What the training loop needs to know about one network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from haustra_workers.depth.runtime import as_colour, mixed_precision
from haustra_workers.training.plan import Plan
from haustra_workers.training.sources import Sample, rendered_sample

Arrays = Mapping[str, NDArray[Any]]
"""Named arrays, each with one row for each sample."""


class Recipe(ABC):
    """A network's modules, optimisers and step.

    The loop seeds torch before it builds a recipe and before each step, so a run resumes exactly
    if all randomness is torch's and all state lies in `modules` and `optimisers`.
    """

    default_plan: ClassVar[Plan]
    modules: dict[str, nn.Module]
    optimisers: dict[str, Optimizer]

    def __init__(self, plan: Plan, device: str, models_dir: Path | None) -> None:
        self.plan = plan
        self.device = device

    @abstractmethod
    def step(self, batch: Mapping[str, Tensor], done: float) -> dict[str, float]:
        """Learn from a batch of prepared samples on the device, and name the losses.

        `done` is the share of the run's steps before this one.
        """

    @abstractmethod
    def weights(self) -> Mapping[str, Tensor]:
        """The tensors that the estimator loads."""

    def render(self, seed: int) -> Sample:
        """One rendered frame. It is called from several threads."""
        return rendered_sample(seed, self.plan.size)

    def prepare(self, samples: Arrays) -> Arrays:
        """Work that is done once for each sample, and cached. Batches then hold its result alone.

        `samples` has a few rows of `Sample`'s fields, and the result as many rows.
        """
        return samples

    def autocast(self) -> torch.autocast:
        """For the forward pass. bfloat16 needs no loss scaling; GPUs without it use float32."""
        native = self.device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return mixed_precision("cuda" if native else "cpu", torch.bfloat16)


def descend(optimiser: Optimizer, loss: Tensor, rate: float) -> float:
    """Take one step down a loss, and return the loss."""
    for group in optimiser.param_groups:
        group["lr"] = rate
    optimiser.zero_grad()
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    torch.autograd.backward(loss, inputs=parameters)
    optimiser.step()
    return loss.item()


def level_then_falling(rate: float, done: float) -> float:
    """A learning rate that holds for half the run and then falls evenly to nothing."""
    return rate * min(1.0, 2 * (1 - done))


def colour_and_depth(batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Unprepared samples as (N, 3, S, S) colour and (N, 1, S, S) depth, each spanning 0 to 1.

    The batch is turned and mirrored at random, as an endoscope has no up.
    """
    depth = batch["depth"][:, None]
    near, far = depth.amin((2, 3), keepdim=True), depth.amax((2, 3), keepdim=True)
    both = torch.cat([as_colour(batch["rgb"]), (depth - near) / (far - near).clamp(min=1e-6)], 1)
    turns, mirrored = divmod(int(torch.randint(8, ())), 2)
    both = (both.flip(3) if mirrored else both).rot90(turns, (2, 3)).contiguous()
    return both[:, :3], both[:, 3:]

"""Training the DenseNet-169 encoder-decoder with Alhashim and Wonka's loss, from random weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from haustra.errors import InvalidInputError
from haustra_workers.depth.densenet import FAR_OVER_NEAR, STRIDE, DenseDepth, to_reciprocal
from haustra_workers.training.plan import Plan
from haustra_workers.training.recipe import Recipe, colour_and_depth, descend, level_then_falling

RATE = 1e-4
POINT_WEIGHT = 0.1
CHANNEL_SWAP_CHANCE = 0.25


class DenseNetRecipe(Recipe):
    default_plan = Plan("densenet", size=256, frames=10_000, steps=50_000, batch=8)

    def __init__(self, plan: Plan, device: str, models_dir: Path | None) -> None:
        super().__init__(plan, device, models_dir)
        if plan.size % STRIDE:
            raise InvalidInputError(f"DenseNet-169 needs a size that {STRIDE} divides.")
        network = DenseDepth().to(device)
        self.modules = {"network": network}
        self.optimisers = {"network": torch.optim.Adam(network.parameters(), RATE, fused=True)}

    def step(self, batch: Mapping[str, Tensor], done: float) -> dict[str, float]:
        colour, depth = colour_and_depth(batch)
        if torch.rand(()) < CHANNEL_SWAP_CHANCE:
            colour = colour[:, torch.randperm(3)]
        with self.autocast():
            made = self.modules["network"](colour)
        target = to_reciprocal(functional.avg_pool2d(depth, 2))
        loss = depth_loss(FAR_OVER_NEAR * made, FAR_OVER_NEAR * target, FAR_OVER_NEAR)
        return {"loss": descend(self.optimisers["network"], loss, level_then_falling(RATE, done))}

    def weights(self) -> Mapping[str, Tensor]:
        return self.modules["network"].state_dict()


def depth_loss(made: Tensor, true: Tensor, span: float) -> Tensor:
    """L1 on values and on gradients, plus structural dissimilarity, of (N, 1, H, W) maps."""
    error = made - true
    gradients = error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
    return POINT_WEIGHT * error.abs().mean() + gradients + (1 - ssim(made, true, span)) / 2


def ssim(first: Tensor, second: Tensor, span: float) -> Tensor:
    """Mean structural similarity (Wang et al. 2004) of maps whose values lie within `span`."""
    bell = torch.exp(-(torch.arange(-5, 6, device=first.device) ** 2) / (2 * 1.5**2))
    window = (bell.outer(bell) / bell.sum() ** 2)[None, None]

    def local_mean(values: Tensor) -> Tensor:
        return functional.conv2d(values, window)

    a, b = local_mean(first), local_mean(second)
    variances = local_mean(first**2 + second**2) - a**2 - b**2
    covariance = local_mean(first * second) - a * b
    c1, c2 = (0.01 * span) ** 2, (0.03 * span) ** 2
    return (
        (2 * a * b + c1) * (2 * covariance + c2) / ((a**2 + b**2 + c1) * (variances + c2))
    ).mean()

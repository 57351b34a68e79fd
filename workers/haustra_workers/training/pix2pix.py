"""Training Pix2pix: an L1 loss on depth, and a PatchGAN that tells its maps from true ones."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from haustra_workers.depth.pix2pix import Discriminator, Generator
from haustra_workers.training.plan import Plan
from haustra_workers.training.recipe import Recipe, colour_and_depth, descend, level_then_falling

RATE = 2e-4
# Isola et al. weigh L1 by 100 on images from -1 to 1, and our depth spans half of that.
L1_WEIGHT = 200


class Pix2pixRecipe(Recipe):
    default_plan = Plan("pix2pix", size=256, frames=10_000, steps=50_000, batch=8)

    def __init__(self, plan: Plan, device: str, models_dir: Path | None) -> None:
        super().__init__(plan, device, models_dir)
        self.modules = {
            "generator": Generator(plan.size).to(device),
            "discriminator": Discriminator().to(device),
        }
        self.optimisers = {
            name: torch.optim.Adam(module.parameters(), RATE, betas=(0.5, 0.999), fused=True)
            for name, module in self.modules.items()
        }

    def step(self, batch: Mapping[str, Tensor], done: float) -> dict[str, float]:
        colour, depth = colour_and_depth(batch)
        rate = level_then_falling(RATE, done)
        with self.autocast():
            made = self.modules["generator"](colour)
        mistakes = self._loss(colour, depth, True) + self._loss(colour, made.detach(), False)
        judged = descend(self.optimisers["discriminator"], mistakes / 2, rate)
        error = functional.l1_loss(made, depth)
        loss = self._loss(colour, made, True) + L1_WEIGHT * error
        descend(self.optimisers["generator"], loss, rate)
        return {"L1": error.item(), "discriminator": judged}

    def weights(self) -> Mapping[str, Tensor]:
        return self.modules["generator"].state_dict()

    def _loss(self, colour: Tensor, depth: Tensor, true: bool) -> Tensor:
        """The cross entropy of the discriminator's verdicts, if the depth is (or is not) true."""
        with self.autocast():
            logits = self.modules["discriminator"](colour, depth)
        return functional.softplus(-logits if true else logits).mean()

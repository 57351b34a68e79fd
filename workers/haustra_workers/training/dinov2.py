"""Training Haustra's head. The backbone is frozen, so each frame passes through it only once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from haustra import synthetic
from haustra.arrays import Bools
from haustra.errors import InvalidInputError
from haustra.features.view import fill_from_nearest
from haustra_workers.depth.dinov2_backbone import PATCH, load_backbone
from haustra_workers.depth.dinov2_head import Head
from haustra_workers.depth.dinov2_runtime import Runner, runner_for
from haustra_workers.depth.hub import DINOV2, model_folder
from haustra_workers.depth.runtime import as_colour
from haustra_workers.training.muon import Muon
from haustra_workers.training.plan import Plan
from haustra_workers.training.recipe import Arrays, Recipe, descend, level_then_falling
from haustra_workers.training.sources import Sample

RATE = 4e-3
DECAY = 0.1
SLOPE_WEIGHT = 2.0
OUTLINE_WEIGHT = 20.0
LOG_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class _RenderedSample(Sample):
    polyp: Bools


class Dinov2Recipe(Recipe):
    default_plan = Plan("haustra", size=196, frames=6_000, steps=1_700, batch=16)

    def __init__(self, plan: Plan, device: str, models_dir: Path | None) -> None:
        super().__init__(plan, device, models_dir)
        if plan.size % PATCH:
            raise InvalidInputError(f"Haustra's estimator needs a size that {PATCH} divides.")
        self._models_dir = models_dir
        head = Head(plan.size).to(device)
        head.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.modules = {"head": head}
        self.optimisers = {"head": Muon(head.parameters(), RATE, DECAY)}

    def render(self, seed: int) -> Sample:
        """Two frames in five are close to a lesion. Three in four are masked, as a tower's are."""
        scene = synthetic.lesion_scene(seed) if seed % 5 < 2 else synthetic.random_scene(seed)
        frame = synthetic.render(scene, synthetic.random_look(seed), self.plan.size)
        mask = (
            synthetic.random_field(seed, self.plan.size) if seed % 4 else np.ones_like(frame.polyp)
        )
        rgb, depth = fill_from_nearest(frame.rgb, mask), fill_from_nearest(frame.depth, mask)
        return _RenderedSample(rgb, depth, mask, frame.polyp & mask)

    def prepare(self, samples: Arrays) -> Arrays:
        (tokens,) = self._backbone(samples["rgb"])
        depth = samples["depth"]
        # The floor keeps the logarithm finite where a data set's nearest depth is 0.
        relative = depth / (depth.mean(axis=(1, 2), keepdims=True) + 1e-9) + 0.05
        return {
            "rgb": samples["rgb"],
            "tokens": tokens.astype(np.float16),
            "log_depth": np.log(relative).astype(np.float16),
            "polyp": samples.get("polyp", np.zeros_like(samples["mask"])),
        }

    def step(self, batch: Mapping[str, Tensor], done: float) -> dict[str, float]:
        with self.autocast():
            made, _ = self.modules["head"](
                _recoloured(as_colour(batch["rgb"])), batch["tokens"].float()
            )
        true, polyp = (
            functional.interpolate(batch[name][:, None].float(), made.shape[2:], mode="bilinear")
            for name in ("log_depth", "polyp")
        )
        loss = shape_loss(made.float(), true, polyp)
        return {"loss": descend(self.optimisers["head"], loss, level_then_falling(RATE, done))}

    def weights(self) -> Mapping[str, Tensor]:
        return self.modules["head"].state_dict()

    @cached_property
    def _backbone(self) -> Runner:
        backbone = load_backbone(model_folder(DINOV2, self._models_dir), self.plan.size)
        return runner_for(backbone, self.plan.size, self.device)


def shape_loss(made: Tensor, true: Tensor, polyp: Tensor) -> Tensor:
    """How far (N, 1, h, h) maps of log depth differ, whatever their shift.

    Stored maps are stretched to a fixed range, so most of the loss ignores contrast too: L1 on
    standardised maps and on their slopes at four scales (Ranftl et al. 2022). A polyp's relief is
    slight beside the lumen's, so slopes count for more along the outline of the `polyp` mask.
    """
    made, true = (maps - maps.mean((2, 3), keepdim=True) for maps in (made, true))
    error = _standardised(made) - _standardised(true)
    loss = error.abs().mean() + LOG_WEIGHT * (made - true).abs().mean()
    for _ in range(4):
        for axis in (2, 3):
            weight = SLOPE_WEIGHT + OUTLINE_WEIGHT * polyp.diff(dim=axis).abs()
            loss = loss + (weight * error.diff(dim=axis).abs()).mean()
        error, polyp = functional.avg_pool2d(error, 2), functional.avg_pool2d(polyp, 2)
    return loss


def _standardised(centred: Tensor) -> Tensor:
    return centred / (centred.abs().mean((2, 3), keepdim=True) + 0.05)


def _recoloured(colour: Tensor) -> Tensor:
    """Vary each channel's gamma, so that the pixel branch cannot rely on one camera's response."""
    frame, channel = torch.randn(len(colour), 1, 1, 1), torch.randn(len(colour), 3, 1, 1)
    gamma = torch.exp(0.2 * frame + 0.08 * channel).to(colour.device)
    return torch.exp(torch.log(colour + 1e-4) * gamma)

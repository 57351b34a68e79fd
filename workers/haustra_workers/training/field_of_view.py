"""The network that finds the field of view, and its training on rendered screens.

    python -m haustra_workers.training.field_of_view FOLDER

trains it in FOLDER, or resumes that, and writes the graph that the core ships.
"""

import sys
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from haustra.arrays import U8
from haustra.features.field_network import COLUMNS, GRAPH, ROWS, network_input
from haustra.synthetic import FIRST_HELD_OUT_SEED
from haustra.synthetic.screens import random_screen
from haustra_workers.training.loop import train
from haustra_workers.training.muon import Muon
from haustra_workers.training.plan import Plan
from haustra_workers.training.recipe import Recipe, descend, level_then_falling

RATE = 5e-3
DECAY = 0.05
_WIDTHS = 24, 32, 48, 64, 64
_PATCH = 4
_SCREEN_HEIGHTS = 200, 340


def _layer(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Module:
    padding = (side - stride + 1) // 2
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class FieldNetwork(nn.Module):
    """A small U-Net over patches of 4×4 pixels, whose lowest level sees the whole screen."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.linear = _layer(3, _WIDTHS[0], _PATCH, _PATCH)
        self.logarithmic = _layer(3, _WIDTHS[0], _PATCH, _PATCH)
        self.stem = _layer(_WIDTHS[0], _WIDTHS[0])
        self.downs = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, stride=2), _layer(coarse, coarse))
            for fine, coarse in steps
        )
        self.whole = nn.Conv2d(_WIDTHS[-1], _WIDTHS[-1], 1)
        self.mirrors = _layer(4 * _WIDTHS[-1], _WIDTHS[-1], 1)
        self.narrowings = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps[::-1])
        self.ups = nn.ModuleList(_layer(fine, fine) for fine, _ in steps[::-1])
        self.head = nn.Sequential(nn.Conv2d(_WIDTHS[0], 2 * _PATCH**2, 1), nn.PixelShuffle(_PATCH))

    def forward(self, rgb: Tensor) -> Tensor:
        """(N, ROWS, COLUMNS, 3) uint8 to (N, 2, ROWS, COLUMNS) logits of tissue and of overlay."""
        colour = rgb.permute(0, 3, 1, 2).float()
        # A dark lumen and a black border differ by a few grey levels, which the logarithm spreads.
        patches = self.linear(colour - 128) + self.logarithmic(torch.log(colour + 2) - 3)
        levels = [self.stem(patches)]
        for down in self.downs:
            levels.append(down(levels[-1]))
        maps = levels.pop()
        # A field is symmetric, so where it is unlit, its other sides tell where it ends.
        mirrored = torch.cat([maps, maps.flip(2), maps.flip(3), maps.flip(2, 3)], 1)
        maps = maps + self.mirrors(mirrored) + self.whole(maps.mean((2, 3), keepdim=True))
        for narrow, up in zip(self.narrowings, self.ups, strict=True):
            context = functional.interpolate(narrow(maps), scale_factor=2.0, mode="nearest")
            maps = up(levels.pop() + context)
        logits: Tensor = self.head(maps)
        return logits


class FieldRecipe(Recipe):
    """Rendered tissue is kept between steps. The screens around it are new at every step."""

    default_plan = Plan("field_of_view", size=160, frames=600, steps=7_000, batch=16)

    def __init__(self, plan: Plan, device: str, models_dir: Path | None) -> None:
        super().__init__(plan, device, models_dir)
        network = FieldNetwork().to(device)
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.modules = {"network": network}
        self.optimisers = {"network": Muon(network.parameters(), RATE, DECAY)}

    def step(self, batch: Mapping[str, Tensor], done: float) -> dict[str, float]:
        tissues = batch["rgb"].cpu().numpy()
        examples = [_example(tissues) for _ in tissues]
        rgb, aperture, overlay = (
            torch.from_numpy(np.stack(part)).to(self.device) for part in zip(*examples, strict=True)
        )
        with torch.autocast(self.device, torch.bfloat16):
            logits = self.modules["network"](rgb)
        aperture, overlay = aperture / 255, overlay / 255
        tissue_logits, overlay_logits = logits.float().unbind(1)
        entropy = functional.binary_cross_entropy_with_logits
        # A black inset on a black border cannot be seen, so overlays count inside the field only.
        loss = entropy(tissue_logits, aperture * (1 - overlay))
        loss = loss + entropy(overlay_logits, overlay, weight=aperture)
        return {"loss": descend(self.optimisers["network"], loss, level_then_falling(RATE, done))}

    def weights(self) -> Mapping[str, Tensor]:
        return self.modules["network"].state_dict()


def _example(tissues: U8) -> tuple[U8, U8, U8]:
    seed, height = torch.randint(FIRST_HELD_OUT_SEED, ()), torch.randint(*_SCREEN_HEIGHTS, ())
    screen = random_screen(int(seed), tissues, int(height))
    aperture, overlay = (
        np.asarray(cv2.resize(mask, (COLUMNS, ROWS)), np.uint8)
        for mask in (screen.aperture, screen.overlay)
    )
    return network_input(screen.rgb), aperture, overlay


def write_graph(weights: Mapping[str, Tensor], path: Path) -> None:
    network = FieldNetwork().eval()
    network.load_state_dict(weights)
    blank = torch.zeros(1, ROWS, COLUMNS, 3, dtype=torch.uint8)
    torch.onnx.export(network, (blank,), path, input_names=["rgb"], dynamo=False)


if __name__ == "__main__":
    trained = train(FieldRecipe, FieldRecipe.default_plan, Path(sys.argv[1]))
    write_graph(load_file(trained), GRAPH)

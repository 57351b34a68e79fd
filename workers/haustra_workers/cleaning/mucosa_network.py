"""The network behind the check for mucosa. Run as a module, it writes the shipped statistics.

They come from rendered frames alone. A view's mean token is measured against the spread of single
tokens, so what differs from patch to patch of any mucosa counts for little.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from haustra import render
from haustra_workers.cleaning.mucosa import SIZE, STATISTICS
from haustra_workers.depth.dinov2_backbone import WIDTH, load_backbone
from haustra_workers.depth.hub import DINOV2, model_folder
from haustra_workers.depth.runtime import as_colour

_SEEDS = range(192)
_SHRINKAGE = 0.01


class Strangeness(nn.Module):
    def __init__(self, backbone_folder: Path) -> None:
        super().__init__()
        self.backbone = load_backbone(backbone_folder, SIZE)
        statistics = load_file(STATISTICS)
        self.mean = nn.Parameter(statistics["mean"])
        self.whitening = nn.Parameter(statistics["whitening"].float())
        self.eval()

    def forward(self, colour: Tensor) -> Tensor:
        """(N,) sums of three blocks' Mahalanobis distances, from (N, 3, S, S) RGB of 0 to 1."""
        offsets = _by_block(self.backbone(colour)).mean(1) - self.mean
        whitened = (offsets[..., None] * self.whitening).sum(2)
        return whitened.square().sum(2).sqrt().sum(1)


def _by_block(tokens: Tensor) -> Tensor:
    """(N, patches, 3, WIDTH). The first tap is too shallow to tell skin from mucosa."""
    return tokens[:, :, WIDTH:].reshape(-1, tokens.shape[1], 3, WIDTH)


def write_statistics() -> None:
    backbone = load_backbone(model_folder(DINOV2, None), SIZE)
    views = [render.render(render.random_scene(n), render.random_look(n), SIZE).rgb for n in _SEEDS]
    batches = torch.split(as_colour(torch.tensor(np.stack(views))), 16)
    tokens = torch.cat([_by_block(backbone(batch)) for batch in batches]).flatten(0, 1).double()
    spread = torch.stack([block.T.cov() for block in tokens.unbind(1)])
    spread += torch.stack([_SHRINKAGE * s.trace() / WIDTH * torch.eye(WIDTH) for s in spread])
    whitening = torch.linalg.cholesky(spread.inverse()).half().contiguous()
    save_file({"mean": tokens.mean(0).float(), "whitening": whitening}, STATISTICS)


if __name__ == "__main__":
    write_statistics()

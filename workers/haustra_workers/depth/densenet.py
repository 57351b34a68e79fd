"""Alhashim and Wonka's (2018) encoder-decoder, on a DenseNet-169 (Huang et al. 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from haustra_workers.depth.runtime import standardise

BLOCKS = (6, 12, 32, 32)
GROWTH = 32
STEM = 64
STRIDE = 32
"""The encoder shrinks a view by this much, so its side must be a multiple."""


class Encoder(nn.Module):
    """DenseNet-169 without its classifier."""

    def __init__(self) -> None:
        super().__init__()
        stem = [nn.Conv2d(3, STEM, 7, 2, 3, bias=False), nn.BatchNorm2d(STEM), nn.ReLU()]
        self.stages = nn.ModuleList([nn.Sequential(*stem), nn.MaxPool2d(3, 2, 1)])
        self.widths = [STEM, STEM]
        width = STEM
        for number, count in enumerate(BLOCKS, 1):
            layers: list[nn.Module] = [_DenseLayer(width + i * GROWTH) for i in range(count)]
            width += count * GROWTH
            if number < len(BLOCKS):
                layers += [_activated_convolution(width, width // 2, 1), nn.AvgPool2d(2)]
                width //= 2
            else:
                layers.append(nn.BatchNorm2d(width))
            self.stages.append(nn.Sequential(*layers))
            self.widths.append(width)

    def forward(self, colour: Tensor) -> list[Tensor]:
        """Features at 1/2, 1/4, 1/8, 1/16, 1/32 and again 1/32 of the view's side."""
        outputs = [standardise(colour)]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return outputs[1:]


class DenseDepth(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        width = self.encoder.widths[-1]
        self.bridge = nn.Conv2d(width, width, 1)
        self.up = nn.ModuleList()
        for skip in self.encoder.widths[3::-1]:
            self.up.append(
                nn.Sequential(
                    nn.Conv2d(width + skip, width // 2, 3, padding=1),
                    nn.Conv2d(width // 2, width // 2, 3, padding=1),
                    nn.LeakyReLU(0.2),
                )
            )
            width //= 2
        self.out = nn.Conv2d(width, 1, 3, padding=1)
        # SSIM is as content with a negated map, so training must start on the right side of zero.
        self.out.bias = nn.Parameter(torch.tensor([0.5]))

    def forward(self, colour: Tensor) -> Tensor:
        """(N, 3, S, S) colour from 0 to 1 gives (N, 1, S/2, S/2) reciprocal depth."""
        levels = self.encoder(colour)
        features = self.bridge(levels[-1])
        for block, skip in zip(self.up, levels[3::-1], strict=True):
            features = functional.interpolate(features, scale_factor=2, mode="bilinear")
            features = block(torch.cat([features, skip], 1))
        output: Tensor = self.out(features)
        return output.float()

    def depth(self, colour: Tensor) -> Tensor:
        """Depth from 0 to 1."""
        return from_reciprocal(self.forward(colour))


# The paper learns (largest depth) / depth, so that far errors do not swamp near ones. Relative
# depth has no true zero: it is taken to span this ratio, as the paper's indoor scenes about do.
FAR_OVER_NEAR = 10.0


def to_reciprocal(depth: Tensor) -> Tensor:
    """Turn depth from 0 to 1 into the network's target, from 1 (near) to 1 / FAR_OVER_NEAR."""
    return 1 / (1 + (FAR_OVER_NEAR - 1) * depth)


def from_reciprocal(reciprocal: Tensor) -> Tensor:
    return (1 / reciprocal.clamp(1 / FAR_OVER_NEAR, 1) - 1) / (FAR_OVER_NEAR - 1)


class _DenseLayer(nn.Module):
    def __init__(self, given: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _activated_convolution(given, 4 * GROWTH, 1),
            _activated_convolution(4 * GROWTH, GROWTH, 3),
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.layers(features)], 1)


def _activated_convolution(given: int, made: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.BatchNorm2d(given),
        nn.ReLU(inplace=True),
        nn.Conv2d(given, made, kernel, padding=kernel // 2, bias=False),
    )

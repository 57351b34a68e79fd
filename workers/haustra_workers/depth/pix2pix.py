"""Pix2pix (Isola et al. 2017), which Rau et al. 2019 trained to turn colonoscopy into depth."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from haustra.errors import InvalidInputError

WIDTH = 64
"""Channels after the first convolution. They double at each halving, up to eight times this."""


class Generator(nn.Module):
    """A U-Net that halves a view down to one pixel. At size 256 it is the paper's eight levels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        if size < 32 or size.bit_count() != 1:
            raise InvalidInputError(f"Pix2pix needs a size of 32, 64, 128, 256 ..., not {size}.")
        widths = [WIDTH * min(2**level, 8) for level in range(size.bit_length() - 1)]
        inner = len(widths) - 1
        self.down = nn.ModuleList(
            _halve(given, made, normalise=0 < level < inner)
            for level, (given, made) in enumerate(pairwise([3, *widths]))
        )
        self.up = nn.ModuleList(
            _double(widths[level] * (1 if level == inner else 2), widths[level - 1], level > 4)
            for level in range(inner, 0, -1)
        )
        self.out = nn.ConvTranspose2d(2 * WIDTH, 1, 4, 2, 1)
        self.apply(_initialise)

    def forward(self, colour: Tensor) -> Tensor:
        """(N, 3, size, size) colour from 0 to 1 gives (N, 1, size, size) depth from 0 to 1."""
        levels = [2 * colour - 1]
        for halve in self.down:
            levels.append(halve(levels[-1]))
        features = levels.pop()
        for double in self.up:
            features = torch.cat([double(features), levels.pop()], 1)
        return (torch.tanh(self.out(features).float()) + 1) / 2

    def depth(self, colour: Tensor) -> Tensor:
        return self.forward(colour)


class Discriminator(nn.Module):
    """The PatchGAN: one verdict for each 70×70 patch of a colour and depth pair."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _halve(4, WIDTH, normalise=False),
            _halve(WIDTH, 2 * WIDTH),
            _halve(2 * WIDTH, 4 * WIDTH),
            _halve(4 * WIDTH, 8 * WIDTH, stride=1),
            nn.Conv2d(8 * WIDTH, 1, 4, 1, 1),
        )
        self.apply(_initialise)

    def forward(self, colour: Tensor, depth: Tensor) -> Tensor:
        """Logits that the depth is the true one."""
        logits: Tensor = self.layers(2 * torch.cat([colour, depth], 1) - 1)
        return logits.float()


def _halve(given: int, made: int, normalise: bool = True, stride: int = 2) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(given, made, 4, stride, 1, bias=not normalise),
        nn.BatchNorm2d(made) if normalise else nn.Identity(),
        nn.LeakyReLU(0.2, inplace=True),
    )


def _double(given: int, made: int, dropout: bool) -> nn.Module:
    return nn.Sequential(
        nn.ConvTranspose2d(given, made, 4, 2, 1, bias=False),
        nn.BatchNorm2d(made),
        nn.Dropout(0.5) if dropout else nn.Identity(),
        nn.ReLU(inplace=True),
    )


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.normal_(module.weight, std=0.02)

"""The light head that turns DINOv2's tokens into depth, and into an appearance embedding.

Tokens tell what is a polyp, a fold or a stain, but only patch by patch. A thin convolutional branch
over the pixels adds the shading and the edges.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from haustra_workers.depth.dinov2_backbone import PATCH, TAPS, WIDTH

_EMBEDDED = TAPS.index(6)
"""A middle block describes texture, which tells lesions apart far better than the class token."""


class Head(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.grid = size // PATCH
        self.fine = _convolution(3, 16, stride=2)
        self.middle = _convolution(16, 32, stride=2)
        self.coarse = _convolution(32, 96, stride=2)
        self.read = nn.Sequential(
            nn.Conv2d(len(TAPS) * WIDTH, 96, 1, bias=False), nn.BatchNorm2d(96), nn.Dropout2d(0.05)
        )
        self.mix = _Residual(96)
        self.context = nn.Sequential(_convolution(96, 96, stride=2), _Residual(96), _Residual(96))
        self.settle = _Residual(96)
        self.rise_to_middle = _Rise(96, 32)
        self.rise_to_fine = _Rise(32, 16)
        self.outline = nn.Conv2d(96, 1, 1)
        self.detail = nn.Conv2d(16, 4, 3, padding=1)
        # All mucosa is much alike, so the embedding is measured from the training frames' average.
        self.contrast = nn.BatchNorm1d(WIDTH, momentum=None, affine=False)
        for layer in (self.outline, self.detail):
            nn.init.zeros_(layer.weight)

    def forward(self, colour: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Read (N, 3, S, S) RGB and its tokens from `Backbone`.

        Returns (N, 1, h, h) log depth up to a shift, and (N, WIDTH) embeddings of any length.
        """
        texture = tokens[:, :, _EMBEDDED * WIDTH : (_EMBEDDED + 1) * WIDTH].mean(1)
        return self._log_depth(colour, tokens), self.contrast(texture)

    def _log_depth(self, colour: Tensor, tokens: Tensor) -> Tensor:
        side = 8 * self.grid
        # In logarithms, exposure and white balance are offsets, which the mean removes.
        shading = torch.log(_resized(colour, side) + 0.04)
        fine = self.fine(shading - shading.mean((2, 3), keepdim=True))
        middle = self.middle(fine)
        patches = tokens.reshape(-1, self.grid, self.grid, len(TAPS) * WIDTH).permute(0, 3, 1, 2)
        coarse = self.mix(self.coarse(middle) + self.read(patches))
        coarse = self.settle(coarse + _resized(self.context(coarse), self.grid))
        fine = self.rise_to_fine(self.rise_to_middle(coarse, middle), fine)
        detail = functional.pixel_shuffle(self.detail(fine), 2)
        return _resized(self.outline(coarse), side) + detail


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(_convolution(width, width), _convolution(width, width)[:-1])

    def forward(self, features: Tensor) -> Tensor:
        changed: Tensor = features + self.change(features)
        return changed


class _Rise(nn.Module):
    """Double the resolution, and join the pixel branch's features of that resolution."""

    def __init__(self, wide: int, narrow: int) -> None:
        super().__init__()
        self.spread = nn.Sequential(nn.Conv2d(wide, narrow, 1, bias=False), nn.BatchNorm2d(narrow))
        self.refine = _Residual(narrow)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        spread = functional.interpolate(self.spread(coarse), scale_factor=2, mode="bilinear")
        refined: Tensor = self.refine(spread + fine)
        return refined


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    # An even kernel keeps a halved map centred on the one before it.
    layer = nn.Conv2d(inputs, outputs, 2 + stride, stride, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _resized(maps: Tensor, side: int) -> Tensor:
    resized: Tensor = functional.interpolate(maps, (side, side), mode="bilinear")
    return resized

"""DINOv2-small (Oquab et al. 2023), for square views of one size.

It is written out here because importing transformers takes longer than all else a worker loads,
and because a fixed size lets the position codes be resampled once.
"""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from haustra.errors import ModelError
from haustra_workers.depth.runtime import standardise

PATCH, WIDTH, HEADS = 14, 384, 6
TAPS = (3, 6, 8, 10)
"""The blocks, counted from 1, whose patch tokens the head reads. Later blocks are never run."""
_EPSILON = 1e-6


class Backbone(nn.Module):
    def __init__(self, published: Mapping[str, Tensor], size: int, taps: tuple[int, ...]) -> None:
        super().__init__()
        self._taps = taps
        codes = published["embeddings.position_embeddings"]
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        _load(self.patches, published, "embeddings.patch_embeddings.projection")
        self.class_token = nn.Parameter(published["embeddings.cls_token"] + codes[:, :1])
        self.positions = nn.Parameter(_resampled(codes[:, 1:], size // PATCH))
        self.blocks = nn.ModuleList(
            _Block(published, f"encoder.layer.{n}") for n in range(taps[-1])
        )

    def forward(self, colour: Tensor) -> Tensor:
        """(N, patches, len(taps) × WIDTH) standardised tokens, from (N, 3, S, S) RGB of 0 to 1."""
        patches = self.patches(standardise(colour)).flatten(2).transpose(1, 2) + self.positions
        tokens = torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], 1)
        taps = []
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if number in self._taps:
                taps.append(functional.layer_norm(tokens[:, 1:], (WIDTH,)))
        return torch.cat(taps, 2)


def load_backbone(folder: Path, size: int, taps: tuple[int, ...] = TAPS) -> Backbone:
    """The frozen network, from a folder that holds facebook/dinov2-small."""
    try:
        backbone = Backbone(load_file(folder / "model.safetensors"), size, taps)
    except (KeyError, OSError, RuntimeError, SafetensorError) as error:
        raise ModelError(
            f"DINOv2-small in {folder} cannot be loaded ({error}). Fetch or copy it again."
        ) from error
    return backbone.eval().requires_grad_(False)


class _Block(nn.Module):
    def __init__(self, published: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        self.attention_norm = _norm(published, f"{name}.norm1")
        parts = (f"{name}.attention.attention.{part}" for part in ("query", "key", "value"))
        self.project = _linear(published, *parts)
        self.merge = _linear(published, f"{name}.attention.output.dense")
        self.attention_scale = nn.Parameter(published[f"{name}.layer_scale1.lambda1"])
        self.mlp_norm = _norm(published, f"{name}.norm2")
        self.widen = _linear(published, f"{name}.mlp.fc1")
        self.narrow = _linear(published, f"{name}.mlp.fc2")
        self.mlp_scale = nn.Parameter(published[f"{name}.layer_scale2.lambda1"])

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.project(self.attention_norm(tokens))
        split = projected.reshape(-1, tokens.shape[1], 3 * HEADS, WIDTH // HEADS).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(*split.split(HEADS, 1))
        tokens = tokens + self.attention_scale * self.merge(attended.transpose(1, 2).flatten(2))
        change: Tensor = self.narrow(functional.gelu(self.widen(self.mlp_norm(tokens))))
        return torch.add(tokens, self.mlp_scale * change)


def _linear(published: Mapping[str, Tensor], *names: str) -> nn.Linear:
    """One layer that gives the outputs of the named ones side by side."""
    weight, bias = (torch.cat([published[f"{n}.{p}"] for n in names]) for p in ("weight", "bias"))
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


def _norm(published: Mapping[str, Tensor], name: str) -> nn.LayerNorm:
    layer = nn.LayerNorm(WIDTH, _EPSILON)
    _load(layer, published, name)
    return layer


def _load(layer: nn.Module, published: Mapping[str, Tensor], name: str) -> None:
    layer.load_state_dict({part: published[f"{name}.{part}"] for part in ("weight", "bias")})


def _resampled(codes: Tensor, side: int) -> Tensor:
    """Turn (1, n², WIDTH) position codes into (1, side², WIDTH)."""
    trained = round(codes.shape[1] ** 0.5)
    grid = codes.transpose(1, 2).reshape(1, WIDTH, trained, trained)
    return (
        functional.interpolate(grid, side, mode="bicubic").flatten(2).transpose(1, 2).contiguous()
    )

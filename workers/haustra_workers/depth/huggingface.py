"""Depth from a model in the transformers library, such as the first paper's DPT."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import AutoModelForDepthEstimation, PreTrainedConfig

from haustra.arrays import U8
from haustra.errors import ModelError
from haustra_workers.depth.contract import Estimates
from haustra_workers.depth.hub import fingerprint_of, model_files
from haustra_workers.depth.pretrained import load_pretrained
from haustra_workers.depth.runtime import best_device, infer, standardise

# For models whose preprocessor names no size. It is a multiple of every patch and stride in use.
DEFAULT_SIZE = 448


class HuggingFaceEstimator:
    def __init__(self, folder: Path) -> None:
        self.device = best_device()
        self._model = load_pretrained(AutoModelForDepthEstimation, folder).to(self.device)
        self._sign = -1.0 if gives_inverse_depth(self._model.config) else 1.0
        # transformers' own image processors need torchvision, and views arrive resized anyway.
        preprocessor = _read_preprocessor(folder)
        self.size = _input_size(preprocessor)
        self._mean, self._std = _colour_statistics(preprocessor)
        self.fingerprint = fingerprint_of(model_files(folder))

    def estimate(self, views: U8) -> Estimates:
        return Estimates(infer(self._depth, views, self.device), None)

    def _depth(self, colour: Tensor) -> Tensor:
        pixels = standardise(colour, self._mean, self._std)
        # Inverse depth is known only up to a shift, so it has no reciprocal and is flipped instead.
        depth: Tensor = self._sign * self._model(pixel_values=pixels).predicted_depth
        return depth


def gives_inverse_depth(config: PreTrainedConfig) -> bool:
    """Whether the network's raw output grows with nearness. Families differ, and few say so."""
    match config.model_type:
        case "dpt":
            # The MiDaS models give inverse depth; the heads published with DINOv2 give metres.
            backbone = getattr(config, "backbone_config", None)
            return getattr(backbone, "model_type", None) != "dinov2"
        case "depth_anything":
            return bool(config.depth_estimation_type == "relative")
        case "depth_pro":
            return True
        case "glpn" | "zoedepth":
            return False
    raise ModelError(
        f"It is not known whether a '{config.model_type}' model's output grows with nearness or "
        "with distance. Choose a DPT, Depth Anything, Depth Pro, GLPN or ZoeDepth model."
    )


def _read_preprocessor(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "preprocessor_config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(
            f"{folder} needs a preprocessor_config.json, which gives the model's input size and "
            f"colour scale ({error})."
        ) from error


def _input_size(preprocessor: dict[str, Any]) -> int:
    size = preprocessor.get("size") or DEFAULT_SIZE
    return int(min(filter(None, size.values())) if isinstance(size, dict) else size)


def _colour_statistics(preprocessor: dict[str, Any]) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation, for colour from 0 to 1."""
    mean, std = [0.0], [1.0]
    if preprocessor.get("do_normalize", True) and preprocessor.get("image_mean") is not None:
        mean, std = preprocessor["image_mean"], preprocessor["image_std"]
    if preprocessor.get("do_rescale", True):
        return mean, std
    return [value / 255 for value in mean], [value / 255 for value in std]

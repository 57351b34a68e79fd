"""Running a torch network on whatever this machine has."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from haustra.arrays import F32, U8

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# A CPU gains nothing from large batches, and their activations cost memory.
_BATCH = {"cpu": 2, "cuda": 16}


def best_device() -> str:
    """Call this only in the process that will compute: CUDA does not survive a fork after it."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def mixed_precision(device: str, dtype: torch.dtype = torch.float16) -> torch.autocast:
    """Half precision on CUDA, and no change on the CPU."""
    return torch.autocast("cuda", dtype, enabled=device == "cuda")


def as_colour(views: Tensor) -> Tensor:
    """Turn (N, H, W, 3) uint8 into (N, 3, H, W) float32 from 0 to 1."""
    return views.permute(0, 3, 1, 2).float() / 255


def standardise(
    colour: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> Tensor:
    """Shift and scale each channel of (N, 3, H, W) colour."""
    return (colour - colour.new_tensor(mean).view(-1, 1, 1)) / colour.new_tensor(std).view(-1, 1, 1)


def infer(network: Callable[[Tensor], Tensor], views: U8, device: str) -> F32:
    """Apply a network that takes `as_colour` batches to (N, H, W, 3) RGB views, N >= 1."""
    with torch.inference_mode(), mixed_precision(device):
        batches = torch.split(torch.from_numpy(np.array(views, order="C")), _BATCH[device])
        outputs = [network(as_colour(batch.to(device))).float().cpu() for batch in batches]
    return torch.cat(outputs).numpy()

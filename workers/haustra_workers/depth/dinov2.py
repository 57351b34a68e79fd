"""Haustra's own estimator: one pass of DINOv2-small gives both depth and an embedding."""

from pathlib import Path

import numpy as np
from safetensors.torch import load_file
from torch import Tensor, nn

from haustra.arrays import U8
from haustra.errors import ModelError
from haustra_workers.depth.contract import DepthEstimator, Estimates
from haustra_workers.depth.dinov2_backbone import Backbone, load_backbone
from haustra_workers.depth.dinov2_head import Head
from haustra_workers.depth.dinov2_runtime import runner_for
from haustra_workers.depth.hub import DINOV2, fingerprint_of, model_folder
from haustra_workers.depth.runtime import best_device
from haustra_workers.depth.weights import read_metadata

SHIPPED_HEAD = Path(__file__).with_name("haustra.safetensors")


def load(weights: Path | None, models_dir: Path | None) -> DepthEstimator:
    """The estimator with a head that `haustra train` wrote, or else with the shipped one."""
    return Dinov2Estimator(weights or SHIPPED_HEAD, model_folder(DINOV2, models_dir))


class Network(nn.Module):
    def __init__(self, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, colour: Tensor) -> tuple[Tensor, Tensor]:
        """(N, h, h) relative depth and (N, 384) embeddings, from (N, 3, S, S) RGB from 0 to 1."""
        log_depth, embedding = self.head(colour, self.backbone(colour))
        # A stored map is stretched between its extremes, which are the least sure of its values:
        # the lumen's dark end, and the nearest corner. Compressing them steadies all the rest.
        return (log_depth - log_depth.mean((2, 3), keepdim=True)).tanh()[:, 0], embedding


def load_network(weights: Path, backbone_folder: Path) -> tuple[Network, int]:
    """The whole network in float32, and the side of the views that it takes."""
    metadata = read_metadata(weights)
    try:
        size = int(metadata["size"])
        head = Head(size)
        head.load_state_dict(load_file(weights))
    except (KeyError, RuntimeError, ValueError) as error:
        raise ModelError(
            f"The weights in {weights} do not fit Haustra's head: train it again ({error})."
        ) from error
    return Network(load_backbone(backbone_folder, size), head).eval(), size


class Dinov2Estimator:
    def __init__(self, weights: Path, backbone_folder: Path) -> None:
        network, self.size = load_network(weights, backbone_folder)
        self.fingerprint = fingerprint_of([backbone_folder / "model.safetensors", weights])
        self.device = best_device()
        self._run = runner_for(network, self.size, self.device)

    def estimate(self, views: U8) -> Estimates:
        depth, embedding = self._run(views)
        return Estimates(depth, embedding / np.linalg.norm(embedding, axis=1, keepdims=True))

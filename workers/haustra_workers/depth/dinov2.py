"""Haustra's own estimator: one pass of DINOv2-small gives both depth and an embedding.

On a CPU, torch only compiles the graph, which is kept. Later starts never load it.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path

import numpy as np

from haustra.arrays import F32, U8
from haustra_workers.depth.contract import DepthEstimator, Estimates
from haustra_workers.depth.graph_cache import kept_graph
from haustra_workers.depth.hub import DINOV2, fingerprint_of, model_folder
from haustra_workers.depth.onnx_runtime import OnnxRunner
from haustra_workers.depth.weights import view_size

SHIPPED_HEAD = Path(__file__).with_name("haustra.safetensors")


def load(weights: Path | None, models_dir: Path | None) -> DepthEstimator:
    """The estimator with a head that `haustra train` wrote, or else with the shipped one."""
    return Dinov2Estimator(weights or SHIPPED_HEAD, model_folder(DINOV2, models_dir))


class Dinov2Estimator:
    def __init__(self, weights: Path, backbone_folder: Path) -> None:
        self.size = view_size(weights)
        self.fingerprint = fingerprint_of([backbone_folder / "model.safetensors", weights])
        self.device = _device()
        self._run: Callable[[U8], list[F32]]
        if self.device == "cpu":
            graph = kept_graph(self.fingerprint, lambda: self._graph(weights, backbone_folder))
            self._run = OnnxRunner(graph)
        else:
            from haustra_workers.depth.dinov2_network import load_network
            from haustra_workers.depth.dinov2_runtime import TorchRunner

            self._run = TorchRunner(load_network(weights, backbone_folder), self.device)

    def estimate(self, views: U8) -> Estimates:
        depth, embedding = self._run(views)
        return Estimates(depth, embedding / np.linalg.norm(embedding, axis=1, keepdims=True))

    def _graph(self, weights: Path, backbone_folder: Path) -> bytes:
        from haustra_workers.depth.dinov2_network import load_network
        from haustra_workers.depth.dinov2_runtime import int8_graph

        return int8_graph(load_network(weights, backbone_folder), self.size)


def has_cuda_driver() -> bool:
    """Without the driver's library there is no CUDA, and no need to load torch to ask."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _device() -> str:
    if not has_cuda_driver():
        return "cpu"
    from haustra_workers.depth.runtime import best_device

    return best_device()

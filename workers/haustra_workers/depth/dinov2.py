"""Haustra's own estimator: one pass of DINOv2-small gives both depth and an embedding.

On a CPU, torch only compiles the graph, which is kept. Later starts never load it.
"""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from haustra.arrays import F32, U8
from haustra.files import remove_older, written_atomically
from haustra_workers.depth.contract import DepthEstimator, Estimates
from haustra_workers.depth.hub import DINOV2, fingerprint_of, model_folder
from haustra_workers.depth.onnx_runtime import OnnxRunner
from haustra_workers.depth.weights import view_size

SHIPPED_HEAD = Path(__file__).with_name("haustra.safetensors")
_KEPT_SECONDS = 30 * 86400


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
            self._run = OnnxRunner(self._graph(weights, backbone_folder))
        else:
            from haustra_workers.depth.dinov2_network import load_network
            from haustra_workers.depth.dinov2_runtime import TorchRunner

            self._run = TorchRunner(load_network(weights, backbone_folder), self.device)

    def estimate(self, views: U8) -> Estimates:
        depth, embedding = self._run(views)
        return Estimates(depth, embedding / np.linalg.norm(embedding, axis=1, keepdims=True))

    def _graph(self, weights: Path, backbone_folder: Path) -> bytes:
        code = fingerprint_of(sorted(Path(__file__).parent.glob("*.py")))
        kept = platformdirs.user_cache_path("haustra") / "graphs" / f"{self.fingerprint}-{code}"
        with suppress(OSError):
            return kept.read_bytes()
        from haustra_workers.depth.dinov2_network import load_network
        from haustra_workers.depth.dinov2_runtime import int8_graph

        graph = int8_graph(load_network(weights, backbone_folder), self.size)
        # A cache that is full or read-only costs only the next start's time.
        with suppress(OSError), written_atomically(kept) as partial, partial.open("wb") as file:
            file.write(graph)
            file.flush()
            os.fsync(file.fileno())
            remove_older(kept.parent, _KEPT_SECONDS)
        return graph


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

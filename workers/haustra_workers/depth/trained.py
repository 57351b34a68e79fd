"""Estimators whose weights `haustra train` wrote."""

from pathlib import Path

from safetensors.torch import load_file

from haustra.arrays import U8
from haustra.errors import InvalidInputError, ModelError
from haustra_workers.depth.contract import DepthEstimator, Estimates
from haustra_workers.depth.densenet import DenseDepth
from haustra_workers.depth.hub import fingerprint_of
from haustra_workers.depth.pix2pix import Generator
from haustra_workers.depth.runtime import best_device, infer
from haustra_workers.depth.weights import read_metadata


def load_trained(path: Path, models_dir: Path | None) -> DepthEstimator:
    metadata = read_metadata(path)
    if metadata["network"] == "haustra":
        from haustra_workers.depth import dinov2

        return dinov2.load(path, models_dir)
    try:
        return TrainedEstimator(path, metadata["network"], int(metadata["size"]))
    except (InvalidInputError, KeyError, RuntimeError, ValueError) as error:
        raise ModelError(
            f"The weights in {path} do not fit {metadata['network']}: train it again ({error})."
        ) from error


class TrainedEstimator:
    """Pix2pix's generator, or the DenseNet-169 encoder-decoder."""

    def __init__(self, path: Path, network: str, size: int) -> None:
        self.size = size
        self.fingerprint = fingerprint_of([path])
        self.device = best_device()
        self._network = Generator(size) if network == "pix2pix" else DenseDepth()
        self._network.load_state_dict(load_file(path))
        self._network.to(self.device).eval()

    def estimate(self, views: U8) -> Estimates:
        return Estimates(infer(self._network.depth, views, self.device)[:, 0], None)

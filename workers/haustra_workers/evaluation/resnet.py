"""The first paper's baseline: Euclidean distance between ResNet-50 features."""

from pathlib import Path

from torch import Tensor
from transformers import ResNetModel

from haustra.arrays import F32, U8
from haustra_workers.depth.cached import cached
from haustra_workers.depth.hub import RESNET, model_folder
from haustra_workers.depth.pretrained import load_pretrained
from haustra_workers.depth.runtime import best_device, infer, standardise


class ResNetFeatures:
    """The paper's features have 1,024 values, which is the width of the third of four stages."""

    size = 224

    def __init__(self, models_dir: Path | None, cache: Path | None = None) -> None:
        self._device = best_device()
        self._model = load_pretrained(ResNetModel, model_folder(RESNET, models_dir))
        del self._model.encoder.stages[3]
        self._model.to(self._device)
        self._cache = cache / f"resnet-{RESNET.revision}" if cache else None

    def __call__(self, views: U8) -> F32:
        """(N, 1024) features of (N, size, size, 3) RGB views."""
        if self._cache is None:
            return self._compute(views)["features"]
        return cached(self._compute, views, self._cache)["features"]

    def _compute(self, views: U8) -> dict[str, F32]:
        return {"features": infer(self._pooled, views, self._device)}

    def _pooled(self, colour: Tensor) -> Tensor:
        pooled: Tensor = self._model(standardise(colour)).pooler_output
        return pooled.flatten(1)

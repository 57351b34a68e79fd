"""Keeping a network's answers on disk, so that an evaluation pays for each frame once."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from haustra.arrays import F32, U8
from haustra.file_store import written_atomically
from haustra_workers.depth.contract import DepthEstimator, Estimates

_BATCH = 16


class CachedEstimator:
    """An estimator that answers from `folder` for views that the same weights have seen."""

    def __init__(self, estimator: DepthEstimator, folder: Path) -> None:
        self.size = estimator.size
        self.fingerprint = estimator.fingerprint
        self.device = estimator.device
        self._estimator = estimator
        self._folder = folder / estimator.fingerprint

    def estimate(self, views: U8) -> Estimates:
        arrays = cached(self._compute, views, self._folder)
        return Estimates(arrays["depth"], arrays.get("embedding"))

    def _compute(self, views: U8) -> dict[str, F32]:
        fields = vars(self._estimator.estimate(views))
        return {name: array for name, array in fields.items() if array is not None}


def cached(compute: Callable[[U8], Mapping[str, F32]], views: U8, folder: Path) -> dict[str, F32]:
    """What `compute` gives for a batch of views, computed only for those not yet in `folder`."""
    files = [folder / f"{_key(view)}.npz" for view in views]
    missing = list({file: row for row, file in enumerate(files) if not file.exists()}.values())
    for start in range(0, len(missing), _BATCH):
        rows = missing[start : start + _BATCH]
        arrays = compute(views[rows])
        for place, row in enumerate(rows):
            with written_atomically(files[row]) as path, path.open("wb") as stream:
                one = {name: array[place] for name, array in arrays.items()}
                np.savez(stream, allow_pickle=False, **one)
    answers = [_read(file) for file in files]
    return {name: np.stack([answer[name] for answer in answers]) for name in answers[0]}


def _key(view: U8) -> str:
    return hashlib.sha256(repr(view.shape).encode() + view.tobytes()).hexdigest()


def _read(file: Path) -> dict[str, F32]:
    with np.load(file) as arrays:
        return dict(arrays)

"""Running ONNX graphs on the CPU, without loading torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.onnx_sessions import open_session


class OnnxRunner:
    """Runs each view alone, as the scale of 8-bit activations would depend on its batch."""

    def __init__(self, graph: bytes) -> None:
        self._threads = cpu_threads()
        self._sessions = {count: open_session(graph, count) for count in {1, self._threads}}

    def __call__(self, views: U8) -> list[F32]:
        # A core for each view wastes least. Only when there are too few do they share the cores.
        session = self._sessions[1 if len(views) >= self._threads else self._threads]
        with ThreadPoolExecutor(self._threads) as pool:
            outputs = list(pool.map(partial(_run, session), views))
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def _run(session: Any, view: U8) -> Any:
    colour = np.ascontiguousarray(view.transpose(2, 0, 1)[None], np.float32) / 255
    return session.run(None, {"colour": colour})


def cpu_threads() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    return int(os.environ.get("OMP_NUM_THREADS") or cv2.getNumberOfCPUs())

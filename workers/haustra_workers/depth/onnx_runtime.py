"""Running ONNX graphs on the CPU, without loading torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import cv2
import numpy as np

from haustra.arrays import F32, U8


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


def open_session(graph: bytes, threads: int) -> Any:
    # Unless this is set before it loads, ONNX Runtime reports its use to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between views would take the cores from decoding and from the server.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

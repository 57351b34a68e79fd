"""Opening an ONNX graph on the CPU."""

import os
from typing import Any


def open_session(graph: bytes, threads: int) -> Any:
    # Unless this is set before it loads, ONNX Runtime reports its use to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between views would take the cores from decoding and from the server.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

"""Running a transformer quickly: 8-bit ONNX Runtime on a CPU, half precision on CUDA."""

import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from haustra.arrays import F32, U8
from haustra_workers.depth.runtime import as_colour, mixed_precision

_CUDA_BATCH = 64
# AVX2 adds pairs of products in 16 bits, which weights of a full 8 bits would overflow.
_LARGEST_WEIGHT = 63


class Runner(Protocol):
    def __call__(self, views: U8) -> list[F32]:
        """Each of the network's outputs for (N, size, size, 3) RGB views, N >= 1."""


def runner_for(network: nn.Module, size: int, device: str) -> Runner:
    """`network` turns (N, 3, size, size) RGB from 0 to 1 into a tensor, or a tuple of them."""
    return TorchRunner(network, device) if device == "cuda" else Int8Runner(network, size)


class TorchRunner:
    def __init__(self, network: nn.Module, device: str) -> None:
        self._network = network.to(device).eval()
        self._device = device

    def __call__(self, views: U8) -> list[F32]:
        with torch.inference_mode(), mixed_precision(self._device):
            batches = torch.split(torch.tensor(views.copy()), _CUDA_BATCH)
            results = [self._network(as_colour(batch.to(self._device))) for batch in batches]
        outputs = [result if isinstance(result, tuple) else (result,) for result in results]
        return [torch.cat(parts).float().cpu().numpy() for parts in zip(*outputs, strict=True)]


class Int8Runner:
    """Runs each view alone, as the scale of activations would otherwise depend on its batch."""

    def __init__(self, network: nn.Module, size: int) -> None:
        model = _exported(network, size)
        _quantise(model)
        self._threads = torch.get_num_threads()
        self._session = _session(model.SerializeToString(), self._threads)

    def __call__(self, views: U8) -> list[F32]:
        # Views side by side keep the cores busy during the steps that one view cannot split.
        with ThreadPoolExecutor(self._threads) as pool:
            outputs = list(pool.map(self._run, views))
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]

    def _run(self, view: U8) -> Any:
        colour = np.ascontiguousarray(view.transpose(2, 0, 1)[None], np.float32) / 255
        return self._session.run(None, {"colour": colour})


def _session(model: bytes, threads: int) -> Any:
    # Unless this is set before it loads, ONNX Runtime reports its use to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between views would take the cores from decoding and from the server.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _exported(network: nn.Module, size: int) -> onnx.ModelProto:
    stream: Any = io.BytesIO()
    example = (torch.zeros(1, 3, size, size),)
    # Tracing is deprecated, but takes one second: little enough to need no file kept between runs.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network.eval(), example, stream, input_names=["colour"], opset_version=20, dynamo=False
        )
    return onnx.load_from_string(stream.getvalue())


def _quantise(model: onnx.ModelProto) -> None:
    """Make every linear layer multiply integers. Attention and convolutions stay in float32."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in constants:
            replacements, tensors = _integer_product(node, constants.pop(node.input[1]))
            nodes += replacements
            constants |= {tensor.name: tensor for tensor in tensors}
        else:
            nodes.append(node)
    kept = list(constants.values())
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _integer_product(
    node: onnx.NodeProto, tensor: onnx.TensorProto
) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """The nodes and constants that replace a product with (inputs, outputs) weights."""
    weights = numpy_helper.to_array(tensor)
    # Where an input's weights are small its activations are large. Meeting halfway, as SmoothQuant
    # does (Xiao et al. 2023), narrows both ranges and needs no calibration frames.
    balance = np.sqrt(weights.std(axis=1))
    weights = weights / balance[:, None]
    scales = np.abs(weights).max(axis=0) / _LARGEST_WEIGHT
    arrays = {
        f"{tensor.name}.balance": balance,
        f"{tensor.name}.integers": np.rint(weights / scales).astype(np.int8),
        f"{tensor.name}.scales": scales,
    }
    balance_name, *weight_names = arrays
    balanced = f"{tensor.name}.input"
    nodes = [
        helper.make_node("Mul", [node.input[0], balance_name], [balanced]),
        helper.make_node(
            "DynamicQuantizeMatMul", [balanced, *weight_names], node.output, domain="com.microsoft"
        ),
    ]
    return nodes, [numpy_helper.from_array(array, name) for name, array in arrays.items()]

"""Running a transformer quickly: 8-bit ONNX Runtime on a CPU, half precision on CUDA."""

import io
import warnings
from typing import Any, Protocol

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from haustra.arrays import F32, U8
from haustra_workers.depth.onnx_runtime import OnnxRunner
from haustra_workers.depth.runtime import as_colour, mixed_precision

_CUDA_BATCH = 64
# AVX2 adds pairs of products in 16 bits, which weights of a full 8 bits would overflow.
_LARGEST_WEIGHT = 63


class Runner(Protocol):
    def __call__(self, views: U8) -> list[F32]:
        """Each of the network's outputs for (N, size, size, 3) RGB views, N >= 1."""


def runner_for(network: nn.Module, size: int, device: str) -> Runner:
    """`network` turns (N, 3, size, size) RGB from 0 to 1 into a tensor, or a tuple of them."""
    if device == "cuda":
        return TorchRunner(network, device)
    return OnnxRunner(int8_graph(network, size))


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


def int8_graph(network: nn.Module, size: int) -> bytes:
    model = _exported(network, size)
    _quantise(model)
    return bytes(model.SerializeToString())


def _exported(network: nn.Module, size: int) -> onnx.ModelProto:
    stream: Any = io.BytesIO()
    example = (torch.zeros(1, 3, size, size),)
    # Tracing is deprecated, but takes one second.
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

"""The last step that gives an output its meaning, behind the reshapes, averages and scalings that follow it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model
from trt_pipeline.shapes import Array

_MOVES = frozenset(
    {"Cast", "DequantizeLinear", "Dropout", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze"}
    | {"Transpose", "Unsqueeze"}
)
_POOLS = frozenset({"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceSum"})
_RESIZES = frozenset({"Resize", "Upsample"})
_LINEAR = frozenset({"Conv", "Gemm", "MatMul", "MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul"})


@dataclass(frozen=True)
class Ending:
    #: `None` if the graph is not at hand, or the output is one of its inputs.
    node: gs.Node | None = None
    #: Whether an average or a maximum over positions follows it.
    pooled: bool = False
    #: Whether nothing but a change of layout or type follows it.
    direct: bool = True

    @property
    def op(self) -> str:
        return str(self.node.op) if self.node else ""

    def is_exactly(self, *ops: str) -> bool:
        return self.direct and self.op in ops

    def is_linear(self, width: int) -> bool:
        """Whether it is a linear layer that could have `width` units."""
        return self.op in _LINEAR and (self.weights is None or len(self.weights) == width)

    @property
    def weights(self) -> Array | None:
        """A linear layer's, with a row for each unit."""
        if self.node is None or self.op not in ("Conv", "Gemm", "MatMul"):
            return None
        values = constant_value(self.node.inputs[1])
        if values is None or values.ndim < 2:
            return None
        if self.op == "Conv" or self.node.attrs.get("transB"):
            return values.reshape(len(values), -1)
        return np.moveaxis(values, -1, 0).reshape(values.shape[-1], -1)


def find_ending(model: Model | None, output: str) -> Ending:
    tensor = next((tensor for tensor in model.graph.outputs if tensor.name == output), None) if model else None
    pooled, direct = False, True
    while tensor is not None and (node := producer(tensor)) is not None:
        if node.op in _MOVES | _POOLS | _RESIZES:
            tensor = node.inputs[0]
        elif (tensor := _scaled_operand(node)) is None:
            return Ending(node, pooled, direct)
        pooled, direct = pooled or node.op in _POOLS, direct and node.op in _MOVES
    return Ending()


def _scaled_operand(node: gs.Node) -> gs.Tensor | None:
    """The tensor that the node only shifts or scales by constants."""
    if node.op not in ("Add", "BatchNormalization", "Div", "Mul", "Sub"):
        return None
    varying = [tensor for tensor in node.inputs if constant_value(tensor) is None]
    return varying[0] if len(varying) == 1 else None

"""Integer types that TensorRT lacks are computed in int32 or int64, and made to overflow as they did.

This is not a rule for one node, since the type goes through the whole graph, its loops and its ends.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import type_name
from trt_pipeline.graph.model import Model, subgraphs
from trt_pipeline.records.surgery import Rewrite
from trt_pipeline.surgery.legalize import uint64
from trt_pipeline.surgery.legalize.integers import CARRIERS, carrier, wrap
from trt_pipeline.surgery.limits.types import FOREIGN_INTEGERS

_OVERFLOWING = """Abs Add CumSum Div Einsum Gemm MatMul Mul Neg Pow Range ReduceL1 ReduceProd ReduceSum ReduceSumSquare
    Sub"""
#: These have no integer layers, and a float holds 16 bits exactly.
_IN_FLOAT = ("MaxPool", "Resize")
#: Their type is their meaning, so it is for a rule to rewrite them.
_TYPED = ("BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Einsum", "Gemm")
_TYPED_PARTS = ("Integer", "Linear", "Sequence", "Unique")


def can_widen(node: gs.Node) -> bool:
    typed = node.domain or node.op in _TYPED or any(part in node.op for part in _TYPED_PARTS)
    return not typed and any(type_name(tensor) in CARRIERS for tensor in (*node.inputs, *node.outputs))


def widen(model: Model, nodes: list[gs.Node]) -> list[Rewrite]:
    """Widen `nodes`, and those of the model's inputs and outputs whose type TensorRT does not know."""
    widener = _Widener(model, {id(node) for node in nodes})
    graph, g = model.graph, Builder(model, "widen")
    rewrote = []
    for position, tensor in enumerate(graph.inputs):
        if type_name(tensor) in FOREIGN_INTEGERS:
            rewrote.append(
                Rewrite(node=tensor.name, description=f"is now {carrier(tensor.dtype)}, not {type_name(tensor)}")
            )
            graph.inputs[position] = fed = gs.Variable(tensor.name, carrier(tensor.dtype), tensor.shape)
            tensor.name = model.fresh_name(f"{tensor.name}/narrow")
            widener.define(g, tensor, g.wrap(fed))
    rewrote += widener.visit(graph)
    for position, tensor in enumerate(graph.outputs):
        if type_name(tensor) in FOREIGN_INTEGERS and tensor.name in widener.wide:
            rewrote.append(
                Rewrite(node=tensor.name, description=f"is now {carrier(tensor.dtype)}, not {type_name(tensor)}")
            )
            result = g.op("Identity", widener.read(g, tensor))
            graph.outputs[position] = g.output(result, tensor.name, tensor.shape or ())
            graph.outputs[position].shape = tensor.shape
    return rewrote


class _Widener:
    """Each narrow tensor stays, as a `Cast` of its wide twin. `tidy` removes those that nothing reads."""

    def __init__(self, model: Model, chosen: set[int]) -> None:
        self._model, self._chosen = model, chosen
        self.wide: dict[str, gs.Tensor] = {}

    def visit(self, graph: gs.Graph) -> Iterator[Rewrite]:
        for node in list(graph.nodes):
            chosen = id(node) in self._chosen
            for body in subgraphs(node):
                yield from self._visit_body(body) if chosen else self.visit(body)
            if chosen:
                self._rewrite(Builder(self._model, node.name, graph), node)
                yield Rewrite(node=node.name, description="now computes in a wider integer type")

    def read(self, g: Builder, tensor: gs.Tensor) -> Value:
        if type_name(tensor) not in CARRIERS:
            return g.wrap(tensor)
        if tensor.name in self.wide:
            return g.wrap(self.wide[tensor.name])
        if isinstance(tensor, gs.Constant):
            self.wide[tensor.name] = g.constant(tensor.values.astype(carrier(tensor.dtype))).tensor
            return g.wrap(self.wide[tensor.name])
        return _convert(g.wrap(tensor), carrier(tensor.dtype))

    def define(self, g: Builder, tensor: gs.Variable, value: Value) -> None:
        self.wide[tensor.name] = value.tensor
        g.replace(tensor, _convert(value, tensor.dtype))

    def _visit_body(self, body: gs.Graph) -> Iterator[Rewrite]:
        g = Builder(self._model, "widen", body)
        for position, tensor in enumerate(body.inputs):
            if type_name(tensor) in CARRIERS:
                name = self._model.fresh_name(f"{tensor.name}/wide")
                body.inputs[position] = gs.Variable(name, carrier(tensor.dtype), tensor.shape)
                self.define(g, tensor, g.wrap(body.inputs[position]))
        yield from self.visit(body)
        body.outputs = [
            g.op("Identity", self.read(g, tensor)).tensor if type_name(tensor) in CARRIERS else tensor
            for tensor in body.outputs
        ]

    def _rewrite(self, g: Builder, node: gs.Node) -> None:
        inputs = [self.read(g, tensor) if tensor.name else None for tensor in node.inputs]
        for tensor, value in list(zip(node.outputs, _compute(g, node, inputs), strict=True)):
            if type_name(tensor) in CARRIERS:
                self.define(g, tensor, wrap(value, tensor.dtype) if node.op in _OVERFLOWING.split() else value)
            elif tensor.name:
                g.replace(tensor, value)


def _compute(g: Builder, node: gs.Node, inputs: list[Value | None]) -> list[Value]:
    dtypes = [None if tensor.dtype is None else carrier(tensor.dtype) for tensor in node.outputs]
    first, attrs = inputs[0] if inputs else None, dict(node.attrs)
    if first and type_name(node.inputs[0]) == "uint64" and (results := uint64.compute(node, inputs, dtypes)):
        return results
    if first and node.op in ("Cast", "CastLike"):
        target = node.outputs[0].dtype
        if np.dtype(target).name not in CARRIERS:
            return [first.astype(target)]
        whole = first if first.dtype in (np.int32, np.int64) else first.astype(carrier(target))
        return [wrap(whole.astype(np.int64) if carrier(target) == np.int64 else whole, target)]
    if first and node.op in _IN_FLOAT:
        results = g.node(node.op, [first.astype(np.float32), *inputs[1:]], [np.float32, *dtypes[1:]], **attrs)
        return [results[0].astype(first.dtype), *results[1:]]
    if node.op == "ConstantOfShape":
        attrs["value"] = gs.Constant("value", attrs["value"].values.astype(dtypes[0]))
    elif node.op == "EyeLike" and dtypes[0] is not None:
        attrs["dtype"] = onnx.helper.np_dtype_to_tensor_dtype(dtypes[0])
    return g.node(node.op, inputs, dtypes, **attrs)


def _convert(x: Value, dtype: Any) -> Value:
    """Classic TensorRT converts uint8 only to and from floats."""
    return (x.astype(np.float32) if np.uint8 in (x.dtype, dtype) else x).astype(dtype)

"""Types, symbolic shapes and small values for every tensor, in one linear pass.

ONNX's inference gives up at the first reshape to a computed shape, which in a TorchScript export comes before
every attention block. This follows the shape arithmetic itself, and asks ONNX about one node at a time for the
operators that have no rule of ours.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper

from trt_pipeline.graph import sizes, small_values
from trt_pipeline.graph.contrib import contrib_facts
from trt_pipeline.graph.lookups import producer, shape_window
from trt_pipeline.graph.model import Model, subgraphs
from trt_pipeline.graph.shape_rules import SHAPE_RULES, Fact, ShapeRule
from trt_pipeline.graph.sizes import Dim, Dims, Size
from trt_pipeline.shapes import Array

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
#: The longest vector that is taken for a shape.
_MAX_RANK = 8
_MALFORMED = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    IndexError,
    KeyError,
    ValueError,
)


class Facts:
    """Facts about a model's tensors, including any that are added later. The model is not changed."""

    def __init__(self, model: Model, custom: Mapping[str, ShapeRule] | None = None) -> None:
        """`custom` has rules for operators of other domains, whose output has their first input's type."""
        self._model, self._custom = model, custom or {}
        self._known: dict[str, Fact] = {"": Fact()}
        self._named: dict[str, Dim] = {}
        self._visit_graph(model.graph)

    def __getitem__(self, tensor: gs.Tensor) -> Fact:
        if tensor.name not in self._known:
            if isinstance(tensor, gs.Constant):
                values = tensor.values
                self._known[tensor.name] = Fact(values.dtype, values.shape, values if _is_number(values) else None)
            elif (node := producer(tensor)) is None:
                self._known[tensor.name] = self._complete(tensor, Fact())
            else:
                self._visit(node)
        return self._known[tensor.name]

    def constant(self, tensor: gs.Tensor) -> Array | None:
        value = self[tensor].value
        return None if value is None or value.dtype == object else value

    def scalar(self, tensor: gs.Tensor) -> float | None:
        value = self.constant(tensor)
        return float(value.item()) if value is not None and value.size == 1 else None

    def axes(self, node: gs.Node) -> list[int] | None:
        """A node's axes, from its attribute or its second input. Empty if it has none, `None` if they vary."""
        if len(node.inputs) < 2 or not node.inputs[1].name:
            return list(node.attrs.get("axes", []))
        value = self.constant(node.inputs[1])
        return None if value is None else list(value.ravel().tolist())

    def _visit_graph(self, graph: gs.Graph) -> None:
        for node in graph.nodes:
            for subgraph in subgraphs(node):
                self._visit_graph(subgraph)
            self._visit(node)

    def _visit(self, node: gs.Node) -> None:
        inputs = [self[tensor] for tensor in node.inputs]
        try:
            results = self._infer(node, inputs)
        except _MALFORMED:  # a node that no runtime would accept: the oracle reports it better
            results = []
        for position, tensor in enumerate(node.outputs):
            if tensor.name:
                found = results[position] if position < len(results) else Fact()
                self._known[tensor.name] = self._complete(tensor, found)

    def _infer(self, node: gs.Node, inputs: Sequence[Fact]) -> list[Fact]:
        if found := contrib_facts(node, inputs, self._model.opset):
            return found
        if node.domain:
            rule = self._custom.get(node.op)
            return [Fact(inputs[0].dtype, rule(node, inputs))] if rule else []
        if node.op == "If":
            return self._branches(node, inputs[0])
        rule = SHAPE_RULES.get(node.op)
        if rule and (shape := rule(node, inputs)) is not None:
            results = [Fact(_result_type(node, inputs), shape)]
        else:
            results = self._ask_onnx(node, inputs)
        if node.op == "STFT" and not (results and results[0].dtype):  # ONNX needs every size to give even its type
            return [Fact(inputs[0].dtype)]
        if len(results) == 1:
            return [Fact(results[0].dtype, results[0].shape, _value(node, inputs, results[0]))]
        return results

    def _branches(self, node: gs.Node, condition: Fact) -> list[Fact]:
        then, otherwise = ([self[out] for out in node.attrs[key].outputs] for key in ("then_branch", "else_branch"))
        if condition.items:
            return then if condition.items[0] else otherwise
        return [
            Fact(one.dtype, one.shape if one.shape == other.shape else None)
            for one, other in zip(then, otherwise, strict=True)
        ]

    def _ask_onnx(self, node: gs.Node, inputs: Sequence[Fact]) -> list[Fact]:
        given = {tensor.name: fact for tensor, fact in zip(node.inputs, inputs, strict=True) if tensor.name}
        if subgraphs(node) or any(fact.dtype is None for fact in given.values()):
            return []
        names = [[tensor.name for tensor in tensors] for tensors in (node.inputs, node.outputs)]
        proto = onnx.NodeProto(op_type=node.op, input=names[0], output=names[1])
        for key, value in node.attrs.items():
            if isinstance(value, gs.Constant):
                proto.attribute.append(helper.make_attribute(key, onnx.numpy_helper.from_array(value.values)))
            elif value != [] and not isinstance(value, onnx.AttributeProto):
                proto.attribute.append(helper.make_attribute(key, value))
        data = {
            name: onnx.numpy_helper.from_array(fact.value)
            for name, fact in given.items()
            if fact.value is not None and fact.value.dtype != object and fact.value.size <= 8 * _MAX_RANK
        }
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op, self._model.opset),
            proto,
            {name: self._to_onnx(fact) for name, fact in given.items()},
            data,
            opset_imports=list(self._model.header.opset_import),
        )
        return [self._from_onnx(name, found.get(name, onnx.TypeProto())) for name in names[1]]

    def _to_onnx(self, fact: Fact) -> onnx.TypeProto:
        self._named.update((str(dim), dim) for dim in fact.shape or () if isinstance(dim, Size))
        shape = None if fact.shape is None else [dim if isinstance(dim, int) else str(dim) for dim in fact.shape]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(fact.dtype)), shape)

    def _from_onnx(self, name: str, found: onnx.TypeProto) -> Fact:
        if not found.tensor_type.elem_type:
            return Fact()
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") else self._named.get(dim.dim_param, sizes.opaque(name, axis))
            for axis, dim in enumerate(found.tensor_type.shape.dim)
        )
        dtype = helper.tensor_dtype_to_np_dtype(found.tensor_type.elem_type)
        return Fact(dtype, shape if found.tensor_type.HasField("shape") else None)

    def _complete(self, tensor: gs.Tensor, found: Fact) -> Fact:
        """Add what the model itself records, and a symbol for each element of a shape that is not known."""
        dtype = tensor.dtype if found.dtype is None else found.dtype
        shape, value = found.shape, found.value
        if tensor.shape is not None and shape is None:
            shape = tuple(_recorded(tensor, axis) for axis in range(len(tensor.shape)))
        elif tensor.shape is not None and shape is not None and len(shape) == len(tensor.shape):
            # Recorded sizes go stale when an input is made dynamic by hand, so they only fill gaps.
            shape = tuple(
                size if isinstance(size, int) and isinstance(dim, Size) and dim.is_opaque else dim
                for dim, size in zip(shape, tensor.shape, strict=True)
            )
        fixed = _fixed(shape)
        if value is None and dtype == np.int64 and fixed is not None and len(fixed) < 2 and sum(fixed) <= _MAX_RANK:
            symbols = [sizes.opaque(tensor.name, "item", index) for index in range(math.prod(fixed))]
            value = np.array(symbols, object).reshape(fixed)
        return Fact(None if dtype is None else np.dtype(dtype), shape, value)


def _recorded(tensor: gs.Tensor, axis: int) -> Dim:
    size = tensor.shape[axis]
    if isinstance(size, int):
        return size
    # Some exporters call every dynamic axis "?" or "None".
    named = isinstance(size, str) and size.isidentifier() and size != "None"
    return Size((size,)) if named else sizes.opaque(tensor.name, axis)


def _result_type(node: gs.Node, inputs: Sequence[Fact]) -> Any:
    if node.op == "Cast":
        return helper.tensor_dtype_to_np_dtype(node.attrs["to"])
    if node.op == "ConstantOfShape":
        return small_values.fill_value(node).dtype
    if node.op == "Shape" or node.op in _COMPARISONS:
        return np.dtype(np.int64 if node.op == "Shape" else np.bool_)
    return inputs[1 if node.op in ("CastLike", "Where") else 0].dtype


def _value(node: gs.Node, inputs: Sequence[Fact], result: Fact) -> Array | None:
    if node.op == "Shape" and inputs[0].shape is not None:
        return small_values.settle(np.array(inputs[0].shape[shape_window(node)], object), np.int64)
    if node.op == "Size" and (fixed := _fixed(inputs[0].shape)) is not None:
        return np.array(math.prod(fixed), np.int64)
    values = [fact.value for fact in (inputs[:1] if node.op == "CastLike" else inputs)]
    small = [value for value in values if value is not None and value.size <= small_values.MAX_ELEMENTS]
    shape = _fixed(result.shape)
    if not small or len(small) < len(values) or shape is None or math.prod(shape) > small_values.MAX_ELEMENTS:
        return None
    return None if result.dtype is None else small_values.evaluate(node, small, shape, result.dtype)


def _fixed(shape: Dims | None) -> tuple[int, ...] | None:
    fixed = tuple(dim for dim in shape or () if isinstance(dim, int))
    return fixed if fixed == shape else None


def _is_number(values: Array) -> bool:
    return values.dtype.kind in "biuf" or values.dtype.name == "bfloat16"

"""Moving a channel's factor or shift into the layer or norm that computes it, where nothing else reads the result."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.model import Model
from trt_pipeline.shapes import Array

#: An input of a node, which holds one value for each channel or one slice of weights.
_Slot = tuple[gs.Node, int]


def fold_equalisers(model: Model, equalisers: Iterable[gs.Node]) -> None:
    """Each is a `Sub` or `Mul` by a constant with a value for each channel, in the order in which they apply."""
    outputs = {tensor.name for tensor in model.graph.outputs}
    for node in equalisers:
        tensor, values = node.inputs[0], node.inputs[1].values.astype(np.float32)
        passes = ("Relu", "MaxPool") if node.op == "Mul" else ()  # these commute with positive factors
        path = [tensor]
        while (source := producer(path[-1])) is not None and source.op in passes:
            path.append(source.inputs[0])
        if source is None or any(len(step.outputs) > 1 or step.name in outputs for step in path):
            continue
        if not (changes := _changes(source, node.op, values)):
            continue
        for (holder, position), changed in changes:
            holder.inputs[position] = gs.Constant(model.fresh_name(f"{holder.name}/equalised"), changed)
        for step in path:  # their values have changed, and tensors are compared by name
            step.name = model.fresh_name(f"{step.name}/equalised")
        for reader in list(node.outputs[0].outputs):
            reader.inputs[0] = tensor
        node.inputs.clear()
    model.tidy()


def _changes(source: gs.Node, op: str, values: Array) -> list[tuple[_Slot, Array]]:
    """The constants of `source` with the equaliser applied, if it has them and their type holds the results."""
    if not _has_the_same_channels(source, values) or len(source.inputs) < 3:
        return []
    slots: list[_Slot] = [(source, 2)]
    if op == "Mul":
        weights = producer(source.inputs[1])
        slots.append((weights, 1) if weights is not None and weights.op == "DequantizeLinear" else (source, 1))
    changes = []
    for holder, position in slots:
        constant = holder.inputs[position]
        if not isinstance(constant, gs.Constant) or constant.shape[:1] != (values.size,):
            return []
        operand = values.reshape(-1, *[1] * (constant.values.ndim - 1))
        changed = constant.values * operand if op == "Mul" else constant.values - operand
        if np.abs(changed).max() > np.finfo(constant.dtype).max:
            return []
        changes.append(((holder, position), changed.astype(constant.dtype)))
    return changes


def _has_the_same_channels(source: gs.Node, values: Array) -> bool:
    """Whether `source` has a weight and a bias for each index of the axis that `values` broadcast along."""
    if values.ndim > 1:
        return source.op in ("BatchNormalization", "Conv", "InstanceNormalization")
    if source.op == "LayerNormalization":
        return all(len(tensor.shape or ()) == 1 for tensor in source.inputs[1:])
    return bool(source.op == "Gemm" and source.attrs.get("transB") and source.attrs.get("beta", 1) == 1)

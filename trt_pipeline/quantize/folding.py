"""Moving a channel's factor or shift into the layer or norm that computes it, where nothing else reads the result."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import operand, producer
from trt_pipeline.graph.model import Model
from trt_pipeline.quantize.epilogue import Epilogues
from trt_pipeline.shapes import Array

#: An input of a node, which holds one value for each channel or one slice of weights.
_Slot = tuple[gs.Node, int]
#: What an equaliser moves back through. Factors are positive.
_COMMUTING = {"Mul": ("Cast", "LeakyRelu", "MaxPool", "PRelu", "Relu"), "Sub": ("Cast",)}


def can_fold(tensor: gs.Tensor, op: str, rank: int, epilogues: Epilogues) -> bool:
    """Whether a `Sub` or `Mul` of `tensor`, by a constant of that rank, can vanish into an earlier node."""
    path = _path_back(tensor, op)
    return all(map(epilogues.only_reader, path[1:])) and bool(_slots(producer(path[-1]), op, rank))


def fold_equalisers(model: Model, equalisers: Iterable[gs.Node]) -> None:
    """Each is a `Sub` or `Mul` by a constant with a value for each channel, in the order in which they apply."""
    epilogues = Epilogues(model)
    for node in equalisers:
        tensor, values = node.inputs[0], node.inputs[1].values.astype(np.float32)
        path = _path_back(tensor, node.op)
        if any(len(step.outputs) > 1 or epilogues.is_output(step) for step in path):
            continue
        if not (changes := _changes(_slots(producer(path[-1]), node.op, values.ndim), node.op, values)):
            continue
        for (holder, position), changed in changes:
            holder.inputs[position] = gs.Constant(model.fresh_name(f"{holder.name}/equalised"), changed)
        for step in path:  # their values have changed, and tensors are compared by name
            step.name = model.fresh_name(f"{step.name}/equalised")
        for reader in list(node.outputs[0].outputs):
            reader.inputs[0] = tensor
        node.inputs.clear()
    model.tidy()


def _path_back(tensor: gs.Tensor, op: str) -> list[gs.Tensor]:
    path = [tensor]
    while (source := producer(path[-1])) is not None and source.op in _COMMUTING[op]:
        path.append(source.inputs[0])
    return path


def _slots(source: gs.Node | None, op: str, rank: int) -> list[_Slot]:
    """The constants of `source` that take the equaliser, if it has them."""
    if source is None or not _has_the_same_channels(source, rank):
        return []
    slots: list[_Slot] = [] if operand(source, 2) is None else [(source, 2)]
    if op == "Mul":
        weights = producer(source.inputs[1])
        slots.append((weights, 1) if weights is not None and weights.op == "DequantizeLinear" else (source, 1))
    return slots if all(isinstance(holder.inputs[position], gs.Constant) for holder, position in slots) else []


def _changes(slots: list[_Slot], op: str, values: Array) -> list[tuple[_Slot, Array]]:
    """The constants with the equaliser applied, if their type holds the results."""
    changes = []
    for holder, position in slots:
        constant = holder.inputs[position]
        if constant.shape[:1] != (values.size,):
            return []
        per_channel = values.reshape(-1, *[1] * (constant.values.ndim - 1))
        changed = constant.values * per_channel if op == "Mul" else constant.values - per_channel
        if np.abs(changed).max() > np.finfo(constant.dtype).max:
            return []
        changes.append(((holder, position), changed.astype(constant.dtype)))
    return changes


def _has_the_same_channels(source: gs.Node, rank: int) -> bool:
    """Whether `source` has a weight and a bias for each value of a constant of that rank."""
    if rank > 1:
        return source.op in ("BatchNormalization", "Conv", "InstanceNormalization")
    if source.op == "LayerNormalization":
        return all(len(tensor.shape or ()) == 1 for tensor in source.inputs[1:])
    return bool(source.op == "Gemm" and source.attrs.get("transB") and source.attrs.get("beta", 1) == 1)

"""Small questions about a graph."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.model import dependencies
from trt_pipeline.graph.walk import Through, reachable, skip_back
from trt_pipeline.shapes import Array, TensorSpec

_KEEPS_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


def producer(tensor: gs.Tensor) -> gs.Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def constant_value(tensor: gs.Tensor) -> Array | None:
    """The tensor's value if it is a constant, looking through the `Identity` nodes that exporters leave."""
    source = skip_back(tensor, ("Identity",))
    return source.values if isinstance(source, gs.Constant) else None


def stored_weight(tensor: gs.Tensor) -> Array | None:
    """The value of a constant, or of a transposed one such as a tied embedding."""
    node = producer(tensor)
    if node is not None and node.op == "Transpose" and (values := constant_value(node.inputs[0])) is not None:
        return values.transpose(node.attrs.get("perm"))
    return constant_value(tensor)


def computed_from(graph: gs.Graph, names: Iterable[str], through: Through = lambda node: True) -> set[str]:
    """`names`, and the tensors of `graph` that depend on them by way of the nodes that `through` accepts."""
    reached = set(names)
    for node in graph.nodes:
        if through(node) and any(tensor.name in reached for tensor in dependencies(node)):
            reached.update(tensor.name for tensor in node.outputs if tensor.name)
    return reached


def is_square(node: gs.Node) -> bool:
    if node.op == "Pow":
        exponent = constant_value(node.inputs[1])
        return exponent is not None and bool((exponent == 2).all())
    return bool(node.op == "Mul" and node.inputs[0] is node.inputs[1])


def is_random(node: gs.Node) -> bool:
    if node.op == "Dropout" and len(node.inputs) > 2 and node.inputs[2].name:
        training = constant_value(node.inputs[2])
        return training is None or bool(training.item())
    return str(node.op).startswith(("Random", "Bernoulli", "Multinomial"))


def operand(node: gs.Node, position: int) -> gs.Tensor | None:
    """An optional input, if the node has it."""
    return node.inputs[position] if position < len(node.inputs) and node.inputs[position].name else None


def shape_window(node: gs.Node) -> slice:
    """The axes that a `Shape` node reports."""
    return slice(node.attrs.get("start"), node.attrs.get("end"))


def holds_sequence(tensor: gs.Tensor) -> bool:
    """Or an optional, or a map: the model keeps such types as they were serialised."""
    return isinstance(getattr(tensor, "type", None), bytes)


def type_name(tensor: gs.Tensor) -> str:
    return "" if tensor.dtype is None else np.dtype(tensor.dtype).name


def rank(tensor: gs.Tensor) -> int | None:
    return None if tensor.shape is None else len(tensor.shape)


def static_size(tensor: gs.Tensor, axis: int) -> int | None:
    """The size of one axis, if it is known and fixed."""
    if tensor.shape is None or not -len(tensor.shape) <= axis < len(tensor.shape):
        return None
    size = tensor.shape[axis]
    return size if isinstance(size, int) else None


def indexed_rows(tensor: gs.Tensor) -> int | None:
    """The size of the smallest table that `tensor`'s values index."""

    def rearranged(indices: gs.Tensor) -> list[gs.Tensor]:
        return [node.outputs[0] for node in indices.outputs if node.op in _KEEPS_VALUES and node.inputs[0] is indices]

    sizes = [
        static_size(node.inputs[0], node.attrs.get("axis", 0))
        for indices in reachable([tensor], rearranged)
        for node in indices.outputs
        if node.op in ("Gather", "GatherElements") and node.inputs[1] is indices
    ]
    return min(filter(None, sizes), default=None)


def specs(tensors: Iterable[gs.Tensor]) -> list[TensorSpec]:
    return [
        TensorSpec(
            name=tensor.name,
            dtype=type_name(tensor) or "unknown",
            shape=tuple(size if isinstance(size, int) else -1 for size in tensor.shape or ()),
        )
        for tensor in tensors
    ]

"""Small questions about a graph."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.shapes import Array, TensorSpec


def producer(tensor: gs.Tensor) -> gs.Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def constant_value(tensor: gs.Tensor) -> Array | None:
    """The tensor's value if it is a constant, looking through the `Identity` nodes that exporters leave."""
    while (node := producer(tensor)) is not None and node.op == "Identity":
        tensor = node.inputs[0]
    return tensor.values if isinstance(tensor, gs.Constant) else None


def is_random(node: gs.Node) -> bool:
    if node.op == "Dropout" and len(node.inputs) > 2 and node.inputs[2].name:
        training = constant_value(node.inputs[2])
        return training is None or bool(training.item())
    return str(node.op).startswith(("Random", "Bernoulli", "Multinomial"))


def static_size(tensor: gs.Tensor, axis: int) -> int | None:
    """The size of one axis, if it is known and fixed."""
    if tensor.shape is None or not -len(tensor.shape) <= axis < len(tensor.shape):
        return None
    size = tensor.shape[axis]
    return size if isinstance(size, int) else None


def specs(tensors: Iterable[gs.Tensor]) -> list[TensorSpec]:
    return [
        TensorSpec(
            name=tensor.name,
            dtype="unknown" if tensor.dtype is None else np.dtype(tensor.dtype).name,
            shape=tuple(size if isinstance(size, int) else -1 for size in tensor.shape or ()),
        )
        for tensor in tensors
    ]

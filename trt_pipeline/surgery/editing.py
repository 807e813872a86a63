"""Small steps that several passes share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import onnx_graphsurgeon as gs

from trt_pipeline.graph.inference import forget_shapes, infer_shapes
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.oracle.session import OracleError
from trt_pipeline.shapes import Array, Shape, Tensors
from trt_pipeline.surgery.contract import Evaluate

Sizes = list[int | str | None]


class Declined(Exception):
    """Why a rewrite cannot be made, which becomes a `Refusal`. With no text, the place is not of the rule's kind."""


def rewire(old: gs.Tensor, new: gs.Tensor, consumers: Iterable[gs.Node] | None = None) -> None:
    """Make `consumers`, by default all of those that read `old`, read `new`."""
    for node in list(old.outputs if consumers is None else consumers):
        for position, tensor in enumerate(node.inputs):
            if tensor is old:
                node.inputs[position] = new


def evaluate_rest(before: Evaluate, known: Tensors, names: Sequence[str]) -> dict[str, Array]:
    """The values of `names`, of which only those not already `known` are computed."""
    rest = [name for name in names if name not in known]
    return (before(known, rest) if rest else {}) | {name: known[name] for name in names if name in known}


def evaluate_if_fed(before: Evaluate, known: Tensors, names: Sequence[str]) -> dict[str, Array] | None:
    """`None` if they cannot be computed, as when a later pass cut them off. Whatever needs them then fails too."""
    try:
        return evaluate_rest(before, known, names)
    except OracleError:
        return None


def fixed_shape(tensor: gs.Tensor) -> Shape | None:
    if tensor.shape is None or not all(isinstance(size, int) for size in tensor.shape):
        return None
    return tuple(tensor.shape)


def recorded_shapes(model: Model) -> dict[str, Sizes]:
    computed = (tensor for node in all_nodes(model.graph) for tensor in node.outputs)
    return {tensor.name: list(tensor.shape) for tensor in computed if tensor.shape is not None}


def derive_shapes(model: Model) -> None:
    """Infer shapes from the inputs alone. Where that fails, as after a custom operator, only ranks are kept."""
    ranks: dict[str, Sizes] = {name: [None] * len(shape) for name, shape in recorded_shapes(model).items()}
    forget_shapes(model)
    infer_shapes(model)
    restore_shapes(model, ranks)


def restore_shapes(model: Model, recorded: Mapping[str, Sizes]) -> None:
    """Fill what inference left unknown from `recorded`: exporters know sizes that ONNX cannot derive."""
    for tensor in (tensor for node in all_nodes(model.graph) for tensor in node.outputs):
        old = recorded.get(tensor.name)
        if old is None:
            continue
        if tensor.shape is None:
            tensor.shape = old
        elif len(old) == len(tensor.shape):
            sizes = zip(tensor.shape, old, strict=True)
            tensor.shape = [was if _is_unknown(size) and was is not None else size for size, was in sizes]


def _is_unknown(size: int | str | None) -> bool:
    return size is None or (isinstance(size, str) and size.startswith("unk__"))

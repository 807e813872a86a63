"""Whether TensorRT read the graph as ONNX means it.

`check` runs the graph under ONNX Runtime, so it cannot see where TensorRT's parser gives a tensor another type or
shape. A loop that stops early is one such place: TensorRT pads what it stacks to the most rounds that it may take.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.lookups import computed_from, holds_sequence
from trt_pipeline.graph.model import Model, dependencies
from trt_pipeline.oracle.session import Session
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Shape, Tensors, TensorSpec, format_shape


class ObservedShapes(Record):
    """The graph's tensors under the oracle, for one batch."""

    inputs: dict[str, Shape]
    tensors: list[TensorSpec]
    """In the order of their computation."""
    labels: dict[str, str]
    """What to call each tensor in a message."""


def observe(graph: Path, batches: Iterable[Tensors]) -> list[ObservedShapes]:
    """The type and shape of every input, and of every tensor that is computed from them and then used."""
    model = load_model(graph)
    infer_shapes(model)
    inputs, tensors = list(model.graph.inputs), _varying_tensors(model)
    labels = {tensor.name: f'input "{tensor.name}"' for tensor in inputs}
    labels |= {t.name: f'"{t.name}", from node "{t.inputs[0].name}" ({t.inputs[0].op}),' for t in tensors}
    tensors = [tensor for tensor in (*inputs, *tensors) if _has_shape_operator(tensor)]
    if not tensors:
        return []
    model.graph.outputs = [_shape_of(tensor, model) for tensor in tensors]
    # Literal, so that each tensor is freed as soon as its shape has been read.
    session = Session(model, literal=True)

    def run(feeds: Tensors) -> ObservedShapes:
        specs = [
            TensorSpec(name=tensor.name, dtype=np.dtype(tensor.dtype).name, shape=tuple(shape.tolist()))
            for tensor, shape in zip(tensors, session.run(feeds).values(), strict=True)
        ]
        return ObservedShapes(inputs={t.name: feeds[t.name].shape for t in inputs}, tensors=specs, labels=labels)

    return [run(feeds) for feeds in batches]


def require_same_reading(observed: ObservedShapes, parsed: Iterable[TensorSpec]) -> None:
    """Raise at the first tensor that differs. TensorRT's parser keeps the names of those that it does not fold."""
    theirs = {spec.name: spec for spec in parsed}
    for ours in observed.tensors:
        if (spec := theirs.get(ours.name)) is None:
            continue
        if not _same_shape(ours.shape, spec.shape):
            batch = ", ".join(f"{name} {format_shape(shape)}" for name, shape in observed.inputs.items())
            difference = f"is {format_shape(spec.shape)} in TensorRT and {format_shape(ours.shape)} in the model"
            difference += f", for {batch}"
        elif not _holds(spec.dtype, ours.dtype):
            difference = f"is {spec.dtype} in TensorRT and {ours.dtype} in the model"
        else:
            continue
        raise InputError(
            f"the engine would not compute what was checked: {observed.labels[ours.name]} {difference}. "
            'Add the "legalize" pass, or export the model with that step written another way.',
            key=("surgery",),
        )


def _varying_tensors(model: Model) -> list[gs.Variable]:
    """Those outside subgraphs. What goes wrong inside one shows in the outputs of its node."""
    used = {tensor.name for node in model.graph.nodes for tensor in dependencies(node)}
    used.update(tensor.name for tensor in model.graph.outputs)
    wanted = used & computed_from(model.graph, (tensor.name for tensor in model.graph.inputs))
    return [tensor for node in model.graph.nodes for tensor in node.outputs if tensor.name in wanted]


def _has_shape_operator(tensor: gs.Variable) -> bool:
    """ONNX Runtime has none for FP8 or 4 bits. Such a tensor's shape shows in that of its DequantizeLinear."""
    if tensor.dtype is None or holds_sequence(tensor):
        return False
    dtype: np.dtype[np.generic] = np.dtype(tensor.dtype)
    return dtype.type.__module__ != "ml_dtypes" or dtype.name == "bfloat16"


def _shape_of(tensor: gs.Variable, model: Model) -> gs.Variable:
    """Without `Builder`, which refuses the old opsets that a recipe with no passes may still build."""
    shape = gs.Variable(model.fresh_name(f"{tensor.name}/shape"), np.dtype(np.int64))
    model.graph.nodes.append(gs.Node("Shape", model.fresh_name(f"{tensor.name}/Shape"), {}, [tensor], [shape]))
    return shape


def _same_shape(ours: Shape, theirs: Shape) -> bool:
    """A size that depends on the data is -1 in TensorRT, which also carries some scalars as vectors of one."""
    if len(ours) != len(theirs):
        return math.prod(ours) == math.prod(theirs) == 1
    return all(other in (size, -1) for size, other in zip(ours, theirs, strict=True))


def _holds(theirs: str, ours: str) -> bool:
    """No TensorRT has float64, which `check` has allowed for. Some integers become wider ones."""
    if theirs == ours or (theirs, ours) == ("float32", "float64"):
        return True
    return theirs in ("int32", "int64") and np.issubdtype(ours, np.integer) and np.can_cast(ours, theirs)

"""`set_input_shapes`: declare other shapes for the inputs, and derive the rest again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import onnx_graphsurgeon as gs
from pydantic import PositiveInt, StringConstraints

from trt_pipeline.errors import InputError
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.shapes import format_shape
from trt_pipeline.surgery.contract import Context, Pass
from trt_pipeline.surgery.editing import derive_shapes, fixed_shape
from trt_pipeline.surgery.shorthand import MappingOptions

Size = PositiveInt | Literal[-1] | Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]")]


class SetInputShapesOptions(MappingOptions):
    main_field = "shapes"

    shapes: dict[str, list[Size]] = {}
    """Shapes by input name. -1 or a name makes an axis dynamic, and axes with one name have one size."""


def apply(model: Model, options: SetInputShapesOptions, context: Context) -> Outcome:
    batch = next((tensor.shape[0] for tensor in model.graph.inputs if tensor.shape), None)
    was_fixed = {node.name for node in _constant_reshapes(model) if fixed_shape(node.inputs[0]) is not None}
    rewrote = []
    for name, sizes in options.shapes.items():
        tensor = model.input(name)
        if tensor.shape is not None and len(tensor.shape) != len(sizes):
            raise InputError(
                f'input "{name}" is {format_shape(tensor.shape)}, so it needs {len(tensor.shape)} sizes, '
                f"not {format_shape(sizes)}."
            )
        tensor.shape = _name_axes(tensor, sizes, batch)
        rewrote.append(Rewrite(node=name, description=f"set the shape to {format_shape(tensor.shape)}"))
    derive_shapes(model)
    return Outcome(rewrote=rewrote, notes=_check_reshapes(model, was_fixed))


def _name_axes(tensor: gs.Tensor, sizes: Sequence[int | str], batch: int | str | None) -> list[int | str]:
    """TensorRT holds axes of one name to one size, so only those that were the batch's size share a name."""
    shape = list(sizes)
    for axis, old in enumerate(tensor.shape or [None] * len(sizes)):
        if shape[axis] == -1:
            fresh = "batch" if axis == 0 and old == batch else f"{tensor.name}_{axis}"
            shape[axis] = old if isinstance(old, str) else fresh
    return shape


def _constant_reshapes(model: Model) -> list[gs.Node]:
    reshapes = (node for node in all_nodes(model.graph) if node.op == "Reshape")
    return [node for node in reshapes if constant_value(node.inputs[1]) is not None]


def _check_reshapes(model: Model, was_fixed: set[str]) -> list[str]:
    """A note on the first Reshape that ties down a freed axis. One that can never run is an error."""
    advice = "Use dynamic_batch for the batch axis, and export the model again for any other"
    for node in _constant_reshapes(model):
        source, target = fixed_shape(node.inputs[0]), fixed_shape(node.outputs[0])
        if target is None or node.name not in was_fixed:
            continue
        baked = f'node "{node.name}" has the shape {format_shape(target)} baked in'
        if source is None:
            return [f"{baked}, so the graph may run at its old sizes only. {advice}"]
        if math.prod(source) != math.prod(target):
            raise InputError(f"{baked}, but would now be given {format_shape(source)}. {advice}.")
    return []


# It needs no reference: the original graph is run with its declared shapes relaxed.
PASS = Pass(SetInputShapesOptions, apply, looks_for="shapes to set, as in set_input_shapes: {x: [-1, 3]}")

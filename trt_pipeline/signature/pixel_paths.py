"""Which inputs take pixels, and what happens to those on their way to an inner tensor."""

from __future__ import annotations

import math

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError, suggest
from trt_pipeline.graph.flow import BLIND_OPS
from trt_pipeline.graph.lookups import constant_value, specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.inputs.image.settings import image_settings
from trt_pipeline.records.signature import Signature

#: Operators whose output is on the scale of their first input.
_KEEP_SCALE = {
    *("AveragePool", "Cast", "CenterCropPad", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements"),
    *("GatherND", "GridSample", "Identity", "MaxPool", "Pad", "ReduceMean", "Reshape", "Resize", "Round", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Upsample", "Clip", "Floor"),
}


def image_inputs(model: Model, signature: Signature, named: str | list[str] | None) -> list[gs.Tensor]:
    """The `named` inputs, or else the only image, or else the only float input of four or five axes."""
    inputs = {tensor.name: tensor for tensor in model.graph.inputs}
    names = ([named] if isinstance(named, str) else named) or list(image_settings(signature))
    if not named and len(names) != 1:
        names = [spec.name for spec in specs(inputs.values()) if len(spec.shape) in (4, 5) and "float" in spec.dtype]
        if len(names) != 1:
            raise InputError(
                f"cannot tell which of {', '.join(map(str, specs(inputs.values())))} is the image. Name it with input."
            )
    for name in names:
        if name not in inputs:
            hint = "Use after for an inner tensor." if name in model.tensors() else suggest(name, inputs)
            raise InputError(f'the graph has no input "{name}". {hint}', key=("input",))
    return [inputs[name] for name in dict.fromkeys(names)]


def gains(model: Model, target: gs.Tensor) -> dict[str, float]:
    """By how much the graph multiplies each input on its way to `target`, for the inputs where that is all it does."""
    found: dict[str, dict[str, float]] = {tensor.name: {tensor.name: 1.0} for tensor in model.graph.inputs}
    for node in model.graph.nodes:
        operands = [found.get(tensor.name, {}) for tensor in node.inputs]
        if result := _through(node, operands):
            found.update(dict.fromkeys((tensor.name for tensor in node.outputs), result))
    return found.get(target.name, {})


def _through(node: gs.Node, operands: list[dict[str, float]]) -> dict[str, float]:
    if node.op in _KEEP_SCALE:
        return operands[0]
    if node.op == "Concat" or (node.op in ("Add", "Sub", "Max", "Min") and all(operands)):
        joined = {name: gain for operand in operands for name, gain in operand.items()}
        agree = all(math.isclose(joined[name], gain) for operand in operands for name, gain in operand.items())
        return joined if agree else {}
    for position in {"Mul": (0, 1), "Div": (0,)}.get(node.op, ()):
        if operands[position] and (factor := _positive_scalar(node.inputs[1 - position])):
            factor = factor if node.op == "Mul" else 1 / factor
            return {name: gain * factor for name, gain in operands[position].items()}
    return {}


def _positive_scalar(tensor: gs.Tensor) -> float | None:
    values = constant_value(skip_back(tensor, ("Cast", "Identity")))
    return float(values.flat[0]) if values is not None and len(np.unique(values)) == 1 and values.flat[0] > 0 else None


def first_normalisation(pixels: gs.Tensor) -> tuple[float, float]:
    """The `gain` and `centre` of the `(x - centre) * gain` before an input's first layer, as means over channels."""
    gain, offset, tensor = 1.0, 0.0, pixels
    while node := next((reader for reader in tensor.outputs if reader.op not in BLIND_OPS), None):
        constants = [_constant_mean(other) for other in node.inputs if other is not tensor]
        constant = constants[0] if len(constants) == 1 else None
        if node.op == "BatchNormalization" and constants[2] is not None and constants[3]:
            return gain / math.sqrt(constants[3]), (constants[2] - offset) / gain
        if constant and (node.op in ("Add", "Mul") or (node.op in ("Div", "Sub") and node.inputs[0] is tensor)):
            factor = {"Mul": constant, "Div": 1 / constant}.get(node.op, 1)
            gain, offset = gain * factor, offset * factor + {"Add": constant, "Sub": -constant}.get(node.op, 0)
        elif node.op not in (*_KEEP_SCALE, "Concat") and constant != 0:
            break
        tensor = node.outputs[0]
    return gain, -offset / gain


def _constant_mean(tensor: gs.Tensor) -> float | None:
    values = constant_value(skip_back(tensor, ("Cast", "Identity", "Reshape", "Unsqueeze")))
    return float(values.astype(np.float64).mean()) if values is not None and values.size else None

"""Writing Q/DQ nodes: symmetric, with one scale for an activation and one for each channel of a weight."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import Model
from trt_pipeline.quantize.activations import Activation
from trt_pipeline.quantize.folding import fold_equalisers
from trt_pipeline.quantize.grid import Grid
from trt_pipeline.quantize.layers import QdqSite
from trt_pipeline.quantize.placement import Link, QdqPlacement
from trt_pipeline.quantize.weights import Weights
from trt_pipeline.shapes import Array

#: The first with FP8, and with Q/DQ nodes that take FP16.
OPSET = 19


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that it takes to quantise one site."""

    site: QdqSite
    activation: Activation
    #: In the order of the site's layers.
    weights: tuple[Weights, ...]

    def per_channel(self, values: Array) -> Array:
        """`values`, shaped to broadcast over the site's tensor."""
        return values.reshape(-1, *[1] * len(self.site.layers[0].window.kernel))


@dataclass(frozen=True)
class Calibration:
    grid: Grid
    fitted: Sequence[Fitted]
    placement: QdqPlacement
    #: Of the tensors that a Q node reads as they are, by name.
    scales: Mapping[str, Array]


def write_sites(model: Model, calibration: Calibration, chosen: Collection[str], *, alone: bool = False) -> Model:
    """A copy of `model`, which is the calibrated graph or its FP16 form, with the `chosen` sites quantised.

    Nodes keep their names, and so do tensors unless an equaliser folds into the layer before. `alone` is for measuring
    the sites' part in the error of the whole: it writes the links that they answer for, and folds nothing.
    """
    result, grid, scales = model.copy(), calibration.grid, calibration.scales
    nodes = {node.name: node for node in result.graph.nodes}
    equalisers: list[gs.Node] = []
    # By the tensor in this graph: readers of one tensor read different ones if only some of them are FP16.
    pairs: dict[tuple[str, str], gs.Tensor] = {}

    def read_pair(node: gs.Node, position: int, fitted: Fitted | None, tensor: str) -> None:
        g, source = Builder(result, node.name), node.inputs[position]
        key = source.name, fitted.site.name if fitted else ""
        if key not in pairs:
            x = _equalise(g, g.wrap(source), fitted, equalisers) if fitted else g.wrap(source)
            pairs[key] = _pair(g, x, fitted.activation.scale if fitted else scales[tensor], grid).tensor
        node.inputs[position] = pairs[key]

    for link in links_of(calibration, chosen, alone=alone):
        read_pair(nodes[link.node], link.position, None, link.tensor)
    for fitted in (one for one in calibration.fitted if one.site.name in chosen):
        for layer, weights in zip(fitted.site.layers, fitted.weights, strict=True):
            node, g = nodes[layer.name], Builder(result, layer.name)
            read_pair(node, 0, None if fitted.site.is_bare else fitted, fitted.site.tensor)
            node.inputs[1] = _dequantise(g, node, weights.values, weights.scales, axis=layer.axis)
            _add_to_bias(g, node, fitted.per_channel(weights.correction))
    result.tidy()
    if not alone:
        fold_equalisers(result, equalisers)
    return result


def links_of(calibration: Calibration, chosen: Collection[str], *, alone: bool) -> list[Link]:
    placement = calibration.placement
    links = [link for link in placement.links if link.owner in chosen] if alone else placement.links_for(chosen)
    return [link for link in links if link.tensor in calibration.scales]


def _equalise(g: Builder, x: Value, fitted: Fitted, equalisers: list[gs.Node]) -> Value:
    for op, values in (("Sub", fitted.activation.shifts), ("Mul", fitted.activation.factors)):
        if values is not None:
            x = g.op(op, x, g.like(fitted.per_channel(values), x))
            equalisers.append(g.graph.nodes[-1])
    return x


def _pair(g: Builder, x: Value, scale: Array, grid: Grid) -> Value:
    step, zero = g.constant(scale, x.dtype), g.constant(0, grid.dtype)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, step, zero, dtype=grid.dtype), step, zero, dtype=x.dtype)


def _dequantise(g: Builder, node: gs.Node, values: Array, scales: Array, **attrs: int) -> gs.Tensor:
    dtype = node.inputs[0].dtype
    stored = g.wrap(gs.Constant(g.model.fresh_name(f"{node.name}/weights"), values))
    zeros = g.constant(np.zeros_like(scales), values.dtype)
    return g.node("DequantizeLinear", [stored, g.constant(scales, dtype), zeros], [dtype], None, **attrs)[0].tensor


def _add_to_bias(g: Builder, node: gs.Node, correction: Array) -> None:
    result = node.outputs[0]
    holder, position = node, 2
    if node.op == "MatMul":
        is_private = len(result.outputs) == 1 and not any(result is output for output in g.graph.outputs)
        if is_private and result.outputs[0].op == "Add":
            holder = result.outputs[0]
            position = 1 if holder.inputs[0] is result else 0
    elif len(node.inputs) < 3 or not node.inputs[2].name:
        node.inputs = [*node.inputs[:2], g.constant(0, result.dtype).tensor]
    if position < len(holder.inputs) and (bias := constant_value(holder.inputs[position])) is not None:
        holder.inputs[position] = g.constant(bias + correction.ravel(), result.dtype).tensor
    else:
        node.outputs[0] = gs.Variable(g.model.fresh_name(f"{result.name}/uncorrected"), result.dtype, result.shape)
        g.replace(result, g.wrap(node.outputs[0]) + correction)

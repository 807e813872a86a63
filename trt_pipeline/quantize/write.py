"""Writing Q/DQ nodes: symmetric, with one scale for an activation and one for each channel of a weight."""

from __future__ import annotations

from collections.abc import Sequence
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


def write_sites(
    model: Model, chosen: Sequence[Fitted], grid: Grid, *, fold: bool = True, scale_outputs: bool = False
) -> Model:
    """A copy of `model`, which is the calibrated graph or its FP16 form. Nodes keep their names, and so do
    tensors unless `fold` moves equalisation into the layers before.

    `scale_outputs` applies the channels' scales of a convolution to its output rather than to its weights.
    """
    result = model.copy()
    nodes = {node.name: node for node in result.graph.nodes}
    layers = [nodes[layer.name] for fitted in chosen for layer in fitted.site.layers]
    products = {node.outputs[0].name for node in layers if node.op == "Conv"}
    equalisers: list[gs.Node] = []
    for fitted in chosen:
        restored: dict[tuple[str, tuple[int, ...]], Value] = {}
        for layer, weights in zip(fitted.site.layers, fitted.weights, strict=True):
            node, g = nodes[layer.name], Builder(result, layer.name)
            # A convolution's own padding would be zero after the shift, where it should be zero before it.
            moves_padding = fitted.activation.shifts is not None and layer.window.is_padded
            source, pads = node.inputs[0], tuple(node.attrs.pop("pads")) if moves_padding else ()
            key = source.name, pads  # siblings read different tensors if only some of them are FP16
            if key not in restored:
                restored[key] = _quantise(g, _padded(g, source, pads), fitted, grid, equalisers)
                if not pads:
                    _share_with_residuals(source, restored[key], fitted, products)
            node.inputs[0] = restored[key].tensor
            if scale_outputs and node.op == "Conv":
                _write_with_one_scale(g, node, fitted, weights, grid)
            else:
                node.inputs[1] = _dequantise(g, node, weights.values, weights.scales, axis=layer.axis)
                _add_to_bias(g, node, fitted.per_channel(weights.correction))
    result.tidy()
    if fold:
        fold_equalisers(result, equalisers)
    return result


def _padded(g: Builder, source: gs.Tensor, pads: tuple[int, ...]) -> Value:
    """By Concat, which TensorRT-RTX fuses with the Q node. With a dynamic batch, a Pad gets a kernel of its own."""
    x, spatial = g.wrap(source), len(pads) // 2
    for axis, widths in enumerate(zip(pads[:spatial], pads[spatial:], strict=True), start=2):
        if any(widths):
            outer = g.op("Shape", x, end=axis, dtype=np.int64)
            inner = [g.op("Shape", x, start=axis + 1, dtype=np.int64)] if axis <= spatial else []
            before, after = ([g.expand(g.like(0, x), [outer, width, *inner])] if width else [] for width in widths)
            x = g.concat([*before, x, *after], axis)
    return x


def _quantise(g: Builder, x: Value, fitted: Fitted, grid: Grid, equalisers: list[gs.Node]) -> Value:
    activation = fitted.activation
    for op, values in (("Sub", activation.shifts), ("Mul", activation.factors)):
        if values is not None:
            x = g.op(op, x, g.like(fitted.per_channel(values), x))
            equalisers.append(g.graph.nodes[-1])
    scale, zero = g.constant(activation.scale, x.dtype), g.constant(0, grid.dtype)
    quantised = g.op("QuantizeLinear", x, scale, zero, dtype=grid.dtype)
    return g.op("DequantizeLinear", quantised, scale, zero, dtype=x.dtype)


def _share_with_residuals(source: gs.Tensor, restored: Value, fitted: Fitted, products: set[str]) -> None:
    """An Add after a quantised convolution reads the 8-bit copy too, so that no FP16 copy has to be written."""
    for add in [node for node in source.outputs if node.op == "Add"]:
        position = int(add.inputs[1] is source)
        if add.inputs[1 - position].name in products and source.name not in products:
            x, activation = restored, fitted.activation
            if activation.factors is not None:
                x = x / fitted.per_channel(activation.factors)
            if activation.shifts is not None:
                x = x + fitted.per_channel(activation.shifts)
            add.inputs[position] = x.tensor


def _dequantise(g: Builder, node: gs.Node, values: Array, scales: Array, **attrs: int) -> gs.Tensor:
    dtype = node.inputs[0].dtype
    stored = g.wrap(gs.Constant(g.model.fresh_name(f"{node.name}/weights"), values))
    zeros = g.constant(np.zeros_like(scales), values.dtype)
    return g.node("DequantizeLinear", [stored, g.constant(scales, dtype), zeros], [dtype], None, **attrs)[0].tensor


def _write_with_one_scale(g: Builder, node: gs.Node, fitted: Fitted, weights: Weights, grid: Grid) -> None:
    """TensorRT-RTX writes a convolution's sums in 32 bits if its channels have scales, and otherwise in 16."""
    common = grid.scale_for(float(np.median(weights.scales)) * grid.largest)
    node.inputs[1] = _dequantise(g, node, weights.values, common)
    result, bias = node.outputs[0], fitted.per_channel(weights.correction)
    given = node.inputs.pop() if len(node.inputs) > 2 else gs.Variable.empty()
    node.outputs[0] = gs.Variable(g.model.fresh_name(f"{result.name}/unscaled"), result.dtype, result.shape)
    scaled = g.wrap(node.outputs[0]) * fitted.per_channel(weights.scales / common)
    if (values := constant_value(given)) is not None:
        bias = bias + fitted.per_channel(values)
    elif given.name:
        scaled = scaled + g.reshape(g.wrap(given), bias.shape)
    g.replace(result, scaled + bias)


def _add_to_bias(g: Builder, node: gs.Node, correction: Array) -> None:
    result = node.outputs[0]
    holder, position = node, 2
    if node.op == "MatMul":
        is_private = len(result.outputs) == 1 and not any(result is output for output in g.graph.outputs)
        if is_private and result.outputs[0].op == "Add":
            holder = result.outputs[0]
            position = int(holder.inputs[0] is result)
    elif len(node.inputs) < 3 or not node.inputs[2].name:
        node.inputs = [*node.inputs[:2], g.constant(0, result.dtype).tensor]
    if position < len(holder.inputs) and (bias := constant_value(holder.inputs[position])) is not None:
        holder.inputs[position] = g.constant(bias + correction.ravel(), result.dtype).tensor
    else:
        node.outputs[0] = gs.Variable(g.model.fresh_name(f"{result.name}/uncorrected"), result.dtype, result.shape)
        g.replace(result, g.wrap(node.outputs[0]) + correction)

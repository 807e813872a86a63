"""Applying a quantised convolution's channel scales to its output, rather than to its weights.

Classic TensorRT wants them on the weights. TensorRT-RTX then writes the sums in 32 bits, and in 16 if the weights have
one scale. That scale is a power of two, so the products are the same, and the sums are rounded to FP16 once more.
"""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import constant_value, operand, producer
from trt_pipeline.graph.model import Model
from trt_pipeline.shapes import Array

_FP16 = np.finfo(np.float16)


def move_channel_scales(model: Model) -> int:
    """Rewrites the convolutions that allow it, in place, and returns how many did."""
    moved = sum(_move(model, node) for node in list(model.graph.nodes) if node.op == "Conv")
    model.tidy()
    return moved


def _move(model: Model, layer: gs.Node) -> bool:
    data, weights = (_dequantised(tensor) for tensor in layer.inputs[:2])
    if data is None or weights is None or weights.attrs.get("axis") != 0:
        return False
    values, scales = constant_value(weights.inputs[0]), constant_value(weights.inputs[1])
    step = constant_value(data.inputs[1])
    if values is None or scales is None or step is None or scales.dtype != np.float16 or scales.size == 1:
        return False
    if not (common := _common_scale(values, scales, float(step.max()))):
        return False

    g, result, per_channel = Builder(model, layer.name), layer.outputs[0], (-1, *[1] * (values.ndim - 2))
    operands = g.wrap(weights.inputs[0]), g.constant(common, np.float16), g.constant(0, values.dtype)
    layer.inputs[1] = g.op("DequantizeLinear", *operands, dtype=np.float16).tensor
    bias = operand(layer, 2)
    layer.inputs = layer.inputs[:2]
    layer.outputs[0] = gs.Variable(model.fresh_name(f"{result.name}/unscaled"), np.dtype(np.float16), result.shape)
    scaled = g.wrap(layer.outputs[0]) * (scales.astype(np.float32) / common).reshape(per_channel)
    if bias is not None:
        stored = constant_value(bias)
        scaled = scaled + (g.reshape(g.wrap(bias), per_channel) if stored is None else stored.reshape(per_channel))
    g.replace(result, scaled)
    return True


def _dequantised(tensor: gs.Tensor) -> gs.Node | None:
    node = producer(tensor)
    return node if node is not None and node.op == "DequantizeLinear" else None


def _common_scale(values: Array, scales: Array, step: float) -> float | None:
    """One with which no input can overflow a sum, and by which FP16 divides every channel's scale exactly."""
    largest_input = step * (128 if values.dtype == np.int8 else 448)
    largest_sum = largest_input * float(np.abs(values.astype(np.float32)).reshape(len(values), -1).sum(axis=1).max())
    most = min(float(np.median(scales)), float(_FP16.max) / max(largest_sum, 1), 1)
    common = float(2 ** np.floor(np.log2(most))) if most > 0 else 0
    return common if common >= _FP16.smallest_subnormal and float(scales.max()) / common <= _FP16.max else None

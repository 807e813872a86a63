"""`FusedLayerNorm`: LayerNorm or RMSNorm over the axes from `axis` to the last, with FP32 statistics."""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops import DOMAIN, PLUGIN_ATTRIBUTES


def fused_layer_norm(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    rms: bool = False,
) -> Value:
    """`scale` and `bias` have the type of `x`, and one element for each of those normalised together."""
    inputs = [x, scale] if bias is None else [x, scale, bias]
    attrs = {"axis": int(axis), "epsilon": float(epsilon), "rms": int(rms), **PLUGIN_ATTRIBUTES}
    (result,) = g.node("FusedLayerNorm", inputs, [x.dtype], DOMAIN, **attrs)
    result.tensor.shape = None if x.tensor.shape is None else list(x.tensor.shape)
    return result


def expand(g: Builder, node: gs.Node) -> list[Value]:
    x, scale, *bias = (g.wrap(tensor).astype(np.float32) for tensor in node.inputs if tensor.name)
    axis, dtype = node.attrs["axis"], node.inputs[0].dtype or node.outputs[0].dtype
    if dtype is None:
        raise InputError(f'the type of "{node.inputs[0].name}", which "{node.name}" reads, cannot be inferred.')
    rows = x if axis == -1 else g.op("Flatten", x, axis=axis)
    if not node.attrs["rms"]:
        rows = rows - g.reduce("Mean", rows, -1, keepdims=True)
    variance = g.reduce("Mean", rows * rows, -1, keepdims=True)
    result = rows / g.op("Sqrt", variance + node.attrs["epsilon"]) * g.reshape(scale, [-1])
    if bias:
        result = result + g.reshape(bias[0], [-1])
    return [(result if axis == -1 else g.reshape(result, g.shape(x))).astype(dtype)]

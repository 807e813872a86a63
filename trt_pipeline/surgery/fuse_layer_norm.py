"""`fuse_layer_norm`: every LayerNorm and RMSNorm becomes TensorRT's own form, or a `FusedLayerNorm` node."""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.opset import opset_obstacle, raise_opset
from trt_pipeline.graph.sizes import Dims, broadcast, padded
from trt_pipeline.ops.layer_norm import fused_layer_norm
from trt_pipeline.records.surgery import Outcome
from trt_pipeline.surgery.contract import Context, Pass
from trt_pipeline.surgery.fusion.layout import Declined, Layout, inverse, shape_of
from trt_pipeline.surgery.fusion.norms import Norm, find_norms
from trt_pipeline.surgery.fusion.rewriting import (
    FusionOptions,
    Replacement,
    Target,
    prepare,
    rehearse,
    rewrite_all,
    working_type,
)

_LAYER_NORM_OPSET = 17
#: The first classic TensorRT whose parser knows `RMSNormalization`.
_RMS_RELEASE = (10, 15)


def apply(model: Model, options: FusionOptions, context: Context) -> Outcome:
    matcher = prepare(model)
    found = find_norms(model, matcher)
    if options.target == "plugin":
        return rewrite_all(model, matcher, found, _as_plugin, "plugin")
    obstacle = opset_obstacle(model, _LAYER_NORM_OPSET)
    if not obstacle and any(isinstance(norm, Norm) and not norm.rms for norm in found):
        raise_opset(model, _LAYER_NORM_OPSET)
    backend = context.backend
    has_rms = backend is not None and (backend.name == "rtx" or backend.release >= _RMS_RELEASE)
    return rewrite_all(model, matcher, found, partial(_as_native, obstacle, has_rms), "native")


def survey(model: Model, target: Target = "native") -> Outcome:
    """What the pass would rewrite and decline. The model is left alone."""
    return rehearse(apply, model, target)


def _as_plugin(layout: Layout, norm: Norm) -> Replacement:
    x, perm = _rows(layout, norm, plugin=True)
    scale, bias = _weights(layout, norm, x.dtype, flat=True)
    y = fused_layer_norm(layout.g, x, scale, bias, axis=-len(norm.axes), epsilon=norm.epsilon, rms=norm.rms)
    layout.record(y.tensor)
    return Replacement(f"{_described(norm)} became FusedLayerNorm", layout.transpose(y, inverse(perm)))


def _as_native(obstacle: str | None, has_rms: bool, layout: Layout, norm: Norm) -> Replacement:
    g, op = layout.g, norm.anchor.op
    if (op == "LayerNormalization" and g.model.opset >= _LAYER_NORM_OPSET) or (op == "RMSNormalization" and has_rms):
        return Replacement(f"{_described(norm)} is {op} already")
    if norm.rms and len(norm.nodes) > 1:
        return Replacement(f"{_described(norm)} is spelled out as TensorRT fuses it")
    if obstacle and not norm.rms:
        raise Declined(f"LayerNormalization needs opset {_LAYER_NORM_OPSET}, and {obstacle.removesuffix('.')}")
    x, perm = _rows(layout, norm, plugin=False)
    scale, bias = _weights(layout, norm, x.dtype, flat=False)
    if norm.rms:
        wide = x.astype(np.float32)
        spread = g.op("Sqrt", g.reduce("Mean", wide * wide, *norm.axes, keepdims=True) + norm.epsilon)
        return Replacement(f"{_described(norm)} was spelled out", (wide / spread).astype(x.dtype) * scale)
    weights = [scale] if bias is None else [scale, bias]
    y = g.op("LayerNormalization", x, *weights, axis=-len(norm.axes), epsilon=float(norm.epsilon))
    return Replacement(f"{_described(norm)} became LayerNormalization", layout.transpose(y, inverse(perm)))


def _rows(layout: Layout, norm: Norm, plugin: bool) -> tuple[Value, list[int]]:
    """The input with its normalised axes last, and the permutation that put them there."""
    rank = len(norm.shape)
    perm = sorted(range(rank), key=lambda axis: axis - rank in norm.axes)
    if perm != sorted(perm):
        shape_of(layout.facts, norm.x)
    x = layout.value(norm.x).astype(working_type(layout.facts, [norm.x, norm.result], plugin))
    return layout.transpose(x, perm), perm


def _weights(layout: Layout, norm: Norm, dtype: np.dtype, flat: bool) -> tuple[Value, Value | None]:
    """The scale and any bias, each with one element for each of those normalised together."""
    given = [weight for weight in (norm.scale, norm.bias) if weight is not None]
    shapes = [shape_of(layout.facts, weight) for weight in given]
    whole = broadcast(norm.shape, *shapes)
    dims = tuple(whole[axis] for axis in norm.axes)
    fixed = tuple(dim for dim in dims if isinstance(dim, int))
    if fixed != dims:
        raise Declined("the axes that it normalises have no fixed size")

    def laid_out(weight: gs.Tensor) -> Value:
        shape = padded(shape_of(layout.facts, weight), len(whole))
        if any(dim != 1 and axis not in norm.axes for axis, dim in enumerate(shape, -len(shape))):
            raise Declined(f'its weight "{weight.name}" varies along axes that it does not normalise')
        own: Dims = tuple(shape[axis] for axis in norm.axes)
        values = layout.facts.constant(weight)
        if values is None or (own == dims and isinstance(weight, gs.Constant)):
            full = layout.value(weight) if own == dims else layout.expand(layout.value(weight), dims)
        else:
            full = layout.g.constant(np.broadcast_to(values.reshape(own), fixed).copy())
        return layout.convert(layout.reshape(full, [int(np.prod(fixed))] if flat else dims), dtype)

    ones = np.ones(fixed, dtype)
    scale = layout.g.constant(ones.ravel() if flat else ones) if norm.scale is None else laid_out(norm.scale)
    return scale, None if norm.bias is None else laid_out(norm.bias)


def _described(norm: Norm) -> str:
    axes = f"axis {norm.axes[0]}" if len(norm.axes) == 1 else f"axes {list(norm.axes)}"
    return f"{'RMSNorm' if norm.rms else 'LayerNorm'} over {axes} with epsilon {norm.epsilon:.3g}"


PASS = Pass(FusionOptions, apply, looks_for="LayerNorm or RMSNorm")

"""`fuse_layer_norm`: every LayerNorm and RMSNorm becomes TensorRT's own form, or a `FusedLayerNorm` node."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import LAYER_NORM_OPSET
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.opset import opset_obstacle, raise_opset
from trt_pipeline.graph.sizes import broadcast, padded, product
from trt_pipeline.ops.layer_norm import fused_layer_norm
from trt_pipeline.records.surgery import Outcome
from trt_pipeline.surgery.contract import Context, Pass
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.layout import Layout, inverse, shape_of
from trt_pipeline.surgery.fusion.norms import NORM_OPS, Norm, find_norms
from trt_pipeline.surgery.fusion.rewriting import (
    FusionOptions,
    Replacement,
    collector_paused,
    prepare,
    rewrite_all,
    working_type,
)

#: The first classic TensorRT whose parser knows `RMSNormalization`.
_RMS_RELEASE = (10, 15)


@collector_paused()
def apply(model: Model, options: FusionOptions, context: Context) -> Outcome:
    matcher = prepare(model)
    found = find_norms(model, matcher)
    if options.target == "plugin":
        return rewrite_all(model, matcher, found, _as_plugin, "plugin")
    obstacle = opset_obstacle(model, LAYER_NORM_OPSET)
    norms = [norm for norm in found if isinstance(norm, Norm)]
    kept = _best_spelled_out(norms)
    if not obstacle and any(not norm.rms and norm.anchor.name not in kept for norm in norms):
        raise_opset(model, LAYER_NORM_OPSET)
    backend = context.backend
    has_rms = backend is not None and (backend.name == "rtx" or backend.release >= _RMS_RELEASE)
    return rewrite_all(model, matcher, found, partial(_as_native, obstacle, has_rms, kept), "native")


def _as_plugin(layout: Layout, norm: Norm) -> Replacement:
    rank = len(norm.shape)
    perm = sorted(range(rank), key=lambda axis: axis - rank in norm.axes)
    x = _input(layout, norm, plugin=True)
    if perm != sorted(perm):
        shape_of(layout.facts, norm.x)  # a permutation needs the true rank
        x = layout.g.transpose(x, perm)
    size = math.prod(_extent(layout, norm))
    scale, *bias = _weights(layout, norm, x.dtype, (size,))
    y = fused_layer_norm(layout.g, x, scale, *bias, axis=-len(norm.axes), epsilon=norm.epsilon, rms=norm.rms)
    layout.record(x.tensor)
    layout.record(y.tensor)
    return Replacement(f"{_described(norm)} became FusedLayerNorm", layout.transpose(y, inverse(perm)))


def _as_native(obstacle: str | None, has_rms: bool, kept: set[str], layout: Layout, norm: Norm) -> Replacement:
    g, op = layout.g, norm.anchor.op
    if (op == "LayerNormalization" and not obstacle) or (op == "RMSNormalization" and has_rms):
        return Replacement(f"{_described(norm)} is {op} already")
    if norm.anchor.name in kept:
        return Replacement(f"{_described(norm)} stays spelled out, which TensorRT fuses best")
    if obstacle and not norm.rms:
        raise Declined(f"LayerNormalization needs opset {LAYER_NORM_OPSET}, and {obstacle.removesuffix('.')}")
    if op not in NORM_OPS and math.prod(_extent(layout, norm)) == 1:
        return Replacement(f"{_described(norm)} has one element, which ONNX Runtime 1.23 takes only spelled out")
    x = _input(layout, norm, plugin=False)
    weights = _weights(layout, norm, x.dtype, _extent(layout, norm))
    if norm.rms:
        wide = x.astype(np.float32)
        spread = g.op("Sqrt", g.reduce("Mean", wide * wide, *norm.axes, keepdims=True) + norm.epsilon)
        return Replacement(f"{_described(norm)} was spelled out", (wide / spread).astype(x.dtype) * weights[0])
    y = g.op("LayerNormalization", x, *weights, axis=-len(norm.axes), epsilon=float(norm.epsilon))
    return Replacement(f"{_described(norm)} became LayerNormalization", y)


def _best_spelled_out(norms: list[Norm]) -> set[str]:
    """The spelled-out norms whose native form is the one that they have.

    As `LayerNormalization`, a channels-first norm or two norms in a row can cost TensorRT another kernel.
    `RMSNormalization` would take the whole model to opset 23, which older releases cannot parse.
    """
    joints = {norm.x.name for norm in norms} & {norm.result.name for norm in norms}
    return {
        norm.anchor.name
        for norm in norms
        if norm.anchor.op not in NORM_OPS
        and (norm.rms or norm.axes[0] != -len(norm.axes) or joints & {norm.x.name, norm.result.name})
    }


def _input(layout: Layout, norm: Norm, plugin: bool) -> Value:
    return layout.value(norm.x).astype(working_type(layout.facts, [norm.x, norm.result], plugin))


def _extent(layout: Layout, norm: Norm) -> tuple[int, ...]:
    """The sizes of the normalised axes. The weights give any that the input's shape does not."""
    shapes = [shape_of(layout.facts, weight) for weight in (norm.scale, norm.bias) if weight is not None]
    whole = broadcast(norm.shape, *shapes)
    fixed = tuple(size for axis in norm.axes if isinstance(size := whole[axis], int))
    if len(fixed) != len(norm.axes):
        raise Declined("the axes that it normalises have no fixed size")
    return fixed


def _weights(layout: Layout, norm: Norm, dtype: np.dtype, shape: tuple[int, ...]) -> list[Value]:
    """The scale and any bias, each with one element for each of those that are normalised together."""
    extent = _extent(layout, norm)

    def laid_out(weight: gs.Tensor) -> Value:
        given = shape_of(layout.facts, weight)
        own = tuple(padded(given, len(norm.shape))[axis] for axis in norm.axes)
        values, x = layout.facts.constant(weight), layout.value(weight)
        # Paddle flattens the weights of a norm over several axes.
        whole = own == extent or given == (math.prod(extent),)
        if product(own) != product(given) or not (whole or broadcast(own, extent) == extent):
            raise Declined(f'its weight "{weight.name}" does not fit the axes that it normalises')
        if values is not None and not isinstance(weight, gs.Constant):
            x = layout.g.constant(values)
        if not whole:
            x = layout.expand(layout.reshape(x, own), extent)
        return layout.convert(layout.reshape(x, shape), dtype)

    scale = layout.g.constant(np.ones(shape, dtype)) if norm.scale is None else laid_out(norm.scale)
    return [scale] if norm.bias is None else [scale, laid_out(norm.bias)]


def _described(norm: Norm) -> str:
    axes = f"axis {norm.axes[0]}" if len(norm.axes) == 1 else f"axes {list(norm.axes)}"
    return f"{'RMSNorm' if norm.rms else 'LayerNorm'} over {axes} with epsilon {norm.epsilon:.3g}"


PASS = Pass(FusionOptions, apply, looks_for="LayerNorm or RMSNorm")

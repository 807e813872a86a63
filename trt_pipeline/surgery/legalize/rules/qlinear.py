"""A QLinear operator is its float operator between DQ and Q nodes, which TensorRT fuses back into INT8 layers."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.quantised import QuantParams
from trt_pipeline.surgery.legalize.rule import Rule, Site

#: ONNX Runtime's quantiser writes these, in its own domain.
_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
_BINARY = ("Add", "Mul")


def rewrite(site: Site) -> None:
    g, op = site.g, site.node.op.removeprefix("QLinear")
    attrs = {key: value for key, value in site.node.attrs.items() if key not in ("channels_last", "opset")}
    if site.attr("channels_last", 0):
        raise Declined("its channels are last")
    if op == "Concat":
        result, output = g.op(op, *(_real(site, at) for at in range(2, len(site.node.inputs), 3)), **attrs), 0
    elif op == "Softmax" and site.attr("opset", 13) < 13:
        x = _real(site, 0)
        result, output = g.reshape(g.op(op, g.op("Flatten", x, axis=site.attr("axis", 1))), g.shape(x)), 3
    elif op in _UNARY:
        result, output = g.op(op, _real(site, 0), **attrs), 3
    elif op == "Where":
        result, output = g.where(site.input(0), _real(site, 1), _real(site, 4)), 7
    elif op == "Conv":
        result, output = g.op(op, _real(site, 0), _real(site, 3, axis=0), *_bias(site, 8, 1), **attrs), 6
    elif op == "QGemm":
        weights = _real(site, 3, axis=0 if site.attr("transB", 0) else 1)
        result, output = g.op("Gemm", _real(site, 0), weights, *_bias(site, 6, site.attr("alpha", 1)), **attrs), 7
    else:
        result, output = g.op(op, _real(site, 0, axis=-2), _real(site, 3, axis=-1)), 6
    if site.optional(output):
        zero = site.optional(output + 1)
        result = QuantParams(site.input(output), zero).quantize(result, (zero or site.input(0)).dtype)
    site.replace(result)


def _real(site: Site, position: int, axis: int = 1) -> Value:
    """The operand at `position`, whose scale and zero point follow it."""
    scale = site.input(position + 1)
    if site.rank(scale) > 1:
        raise Declined("it has a matrix of scales")
    grid = QuantParams(scale, site.optional(position + 2), 1 if site.shape(scale) in ((), (1,)) else axis)
    return grid.dequantize(site.g.wrap(site.node.inputs[position]))


def _bias(site: Site, position: int, factor: float) -> list[Value]:
    if not site.optional(position):
        return []
    return [site.folded(site.input(position).astype(np.float32) * (site.input(1) * site.input(4) * factor))]


RULE = Rule(
    ("QGemm", *(f"QLinear{op}" for op in ("Concat", "Conv", "MatMul", "Where", *_UNARY, *_BINARY))),
    rewrite,
    "became a float operator between DQ and Q nodes",
    "sums are taken in float, so a value halfway between two quantised levels may go to the other",
    requantises=True,
    domains=(None, MICROSOFT),
)

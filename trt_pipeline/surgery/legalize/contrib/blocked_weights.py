"""Weights of a few bits, with a scale for each block."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.oracle.constants import evaluate
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.rule import Rule, Site

_INT4_OPSET = 21
#: The zero point of unsigned 4-bit weights that have none of their own.
_MIDDLE = 8
#: At this `accuracy_level`, ONNX Runtime rounds the activations to 8 bits too.
_INT8_ACTIVATIONS = 4


def product(site: Site) -> None:
    x, depth = site.input(0), site.attr("K")
    has_bias = site.node.op == "MatMulNBits" and site.optional(5)
    if site.node.op == "MatMulNBits" and _fits_int4(site):
        result = _int4_product(site)
    else:
        operands = {position: site.constant(position) for position in range(1, 5) if site.optional(position)}
        result = x @ site.g.constant(_as_computed(site, {0: np.eye(depth, dtype=x.dtype), **operands}, x.dtype))
    site.replace(result + site.input(5) if has_bias else result)


def exact_product(site: Site) -> None:
    if site.attr("accuracy_level", 0) == _INT8_ACTIVATIONS:
        raise Declined
    product(site)


def lookup(site: Site) -> None:
    axis = site.attr("gather_axis", 0)
    operands = {position: site.constant(position) for position in (0, 2, 3) if site.optional(position)}
    table = _as_computed(site, {1: np.arange(operands[0].shape[axis]), **operands}, site.input(2).dtype)
    site.replace(site.g.op("Gather", site.g.constant(table), site.input(1), axis=axis))


def _fits_int4(site: Site) -> bool:
    whole_blocks = site.attr("K") % site.attr("block_size") == 0 and site.attr("N") % 2 == 0
    return site.attr("bits", 4) == 4 and whole_blocks and not site.optional(4) and site.g.model.opset >= _INT4_OPSET


def _int4_product(site: Site) -> Value:
    """TensorRT takes no zero point. One shifts a whole block, which adds a product with the blocks' sums."""
    g, x = site.g, site.input(0)
    columns, size, blocks = site.attr("N"), site.attr("block_size"), site.attr("K") // site.attr("block_size")
    levels = _unpacked(site.constant(1).reshape(columns, -1)) - _MIDDLE
    scales = site.constant(2).reshape(columns, blocks)
    operands = g.constant(levels.T, ml_dtypes.int4), g.constant(scales.T)
    result = x @ g.op("DequantizeLinear", *operands, dtype=scales.dtype, axis=0, block_size=size)
    if not site.optional(3):
        return result
    zeros = site.constant(3).reshape(columns, -1)
    shifts = (_MIDDLE - (_unpacked(zeros)[:, :blocks] if zeros.dtype == np.uint8 else zeros)) * scales
    if not shifts.any():
        return result
    by_block = g.reshape(x, g.concat([cut(g.shape(x), 0, 0, -1), g.ints([blocks, size])], 0))
    return result + g.reduce("Sum", by_block, -1) @ g.like(shifts.T, x)


def _unpacked(rows: Array) -> Array:
    return np.stack([rows & 15, rows >> 4], axis=-1).reshape(len(rows), -1).astype(np.int8)


def _as_computed(site: Site, operands: dict[int, Array], dtype: np.dtype) -> Array:
    """The node's own result for operands that pick out every weight, which spares us each format's tables."""
    inputs = [
        gs.Constant(str(at), operands[at]) if at in operands else gs.Variable.empty() for at in range(max(operands) + 1)
    ]
    attrs = {key: value for key, value in site.node.attrs.items() if key != "accuracy_level"}
    node = gs.Node(site.node.op, site.node.name, attrs, inputs, [gs.Variable("weights", dtype)], site.node.domain)
    if not (found := evaluate([node], {}, node.outputs, site.g.model)):
        raise Declined("ONNX Runtime cannot unpack its weights")
    return found["weights"]


_BECAME = "became a MatMul with INT4 weights, or with float ones if TensorRT has no layer for its format"
RULES = (
    Rule(("MatMulBnb4", "MatMulNBits"), exact_product, _BECAME, domains=(MICROSOFT,), best_opset=_INT4_OPSET),
    Rule(
        ("MatMulNBits",),
        product,
        _BECAME,
        "the product no longer rounds its inputs to 8 bits, so its results differ by that rounding",
        requantises=True,
        domains=(MICROSOFT,),
    ),
    Rule(("GatherBlockQuantized",), lookup, "became a Gather from a float table", domains=(MICROSOFT,)),
)

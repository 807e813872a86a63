"""ONNX Runtime's matrix products with transposes, or with weights of 8 bits."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.surgery.legalize.rule import Rule, Site


def fused_product(site: Site) -> None:
    product = _transposed(site, 0, "A") @ _transposed(site, 1, "B")
    site.replace(product if (alpha := site.attr("alpha", 1)) == 1 else product * alpha)


def integer_product(site: Site) -> None:
    """In standard operators, which other rules then take on."""
    g = site.g
    if site.node.op == "DynamicQuantizeMatMul":
        levels, scale, zero = g.node("DynamicQuantizeLinear", [site.input(0)], [np.uint8, np.float32, np.uint8])
        operands, scale, bias = [levels, site.input(1), zero, site.optional(3)], scale * site.input(2), site.optional(4)
    else:
        operands = [site.optional(position) for position in (0, 1, 4, 5)]
        scale, bias = site.input(2) * site.input(3), site.optional(6)
    result = g.node("MatMulInteger", operands, [np.int32])[0].astype(scale.dtype) * scale
    site.replace(result + bias if bias else result)


def quantised_lstm(site: Site) -> None:
    """Its weights are stored transposed, with a scale for each direction, or for each column too."""
    g = site.g

    def weights(position: int, scales: int) -> Value:
        levels = site.constant(position).astype(np.float32)
        scale, zero = (site.constant(at).astype(np.float32).reshape(len(levels), 1, -1) for at in (scales, scales + 1))
        return g.constant(((levels - zero) * scale).transpose(0, 2, 1))

    operands = [site.input(0), weights(1, 8), weights(2, 10), *map(site.optional, range(3, 8))]
    site.replace(*g.node("LSTM", operands, [np.float32] * 3, **site.node.attrs))


def dequantised(site: Site, position: int, scale: int, zero: int) -> Value:
    """The operand at `position` as floats. Its scale and zero point are one number, or one for each column."""
    levels, step = site.input(position), site.input(scale)
    if (stored := site.known(levels)) is not None:
        offset = site.constant(zero) if site.optional(zero) else 0
        return site.g.constant((stored.astype(np.float32) - offset) * site.constant(scale), step.dtype)
    return site.g.node("DequantizeLinear", [levels, step, site.optional(zero)], [step.dtype])[0]


def _transposed(site: Site, position: int, side: str) -> Value:
    x, swaps, moves_batch = site.input(position), site.attr(f"trans{side}", 0), site.attr(f"transBatch{side}", 0)
    if not (swaps or moves_batch) or (rank := site.rank(x)) < 2:
        return x
    *batch, rows, columns = [*range(1, rank - 1), 0, rank - 1] if moves_batch else range(rank)
    return site.folded(site.g.transpose(x, [*batch, columns, rows] if swaps else [*batch, rows, columns]))


RULES = (
    Rule(("FusedMatMul", "TransposeMatMul"), fused_product, "became a plain MatMul", domains=(MICROSOFT,)),
    Rule(
        ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
        integer_product,
        "became MatMulInteger and its scales",
        domains=(MICROSOFT,),
    ),
    Rule(
        ("DynamicQuantizeLSTM",),
        quantised_lstm,
        "became an LSTM with float weights",
        "the LSTM no longer rounds its inputs to 8 bits, so its results differ by that rounding",
        requantises=True,
        domains=(MICROSOFT,),
    ),
)

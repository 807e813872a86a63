"""ConvInteger and MatMulInteger are float layers on operands that are dequantised with a scale of 1."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.legalize.quantised import QuantParams
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    op = site.node.op.removesuffix("Integer")
    axes = (1, 0) if op == "Conv" else (-2, -1)
    operands = [_centred(site, position, axis) for position, axis in enumerate(axes)]
    site.replace(site.g.op(op, *operands, **site.node.attrs).astype(np.int32))


def _centred(site: Site, position: int, axis: int) -> Value:
    g, x, zero = site.g, site.input(position), site.optional(position + 2)
    if zero is None or site.shape(zero) in ((), (1,)):
        return QuantParams(g.constant(1, np.float32), zero).dequantize(x)
    if site.rank(zero) == 1:
        return QuantParams(g.constant(np.ones(site.size(zero, 0)), np.float32), zero, axis).dequantize(x)
    return x.astype(np.float32) - zero.astype(np.float32)


RULE = Rule(
    ("ConvInteger", "MatMulInteger"),
    rewrite,
    "became a float operator after DQ nodes",
    "an integer product is summed in float, which is exact up to 2^24",
)

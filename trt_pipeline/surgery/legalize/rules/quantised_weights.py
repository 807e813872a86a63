"""A quantised constant that TensorRT cannot read becomes int8 with a zero point of 0, or else float."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.quantised import require_integers, spread, stored_type, zero_point
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, stored = site.g, site.known(site.input(0))
    if stored is None:
        raise Declined
    require_integers(site)
    scale, zero = site.constant(1), zero_point(site)
    zeros, scales = (site.known(spread(site, g.constant(part, np.float64))) for part in (zero, scale))
    if zeros is None or scales is None:
        raise Declined("its scales do not fit its shape")
    levels = stored.astype(np.float64) - zeros
    is_bias = stored_type(site) == np.int32
    if is_bias or site.attr("block_size", 0) or np.abs(levels + 0.5).max(initial=0) > 128:
        site.replace(g.constant(levels * scales, site.node.outputs[0].dtype or scale.dtype))
    else:
        operands = g.constant(levels, np.int8), site.input(1), g.constant(np.zeros_like(zero), np.int8)
        site.replace(g.op("DequantizeLinear", *operands, dtype=scale.dtype, **site.node.attrs))


RULE = Rule(
    ("DequantizeLinear",),
    rewrite,
    "became symmetric int8 if its values fit, and float otherwise",
    domains=(None, MICROSOFT),
)

"""Quantisation that TensorRT has no layer for is computed in float: the same values, without INT8's speed."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.quantised import quantizer, require_integers, spread, stored_type
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    require_integers(site)
    if site.node.op == "QuantizeLinear":
        if not _is_stored(site):
            raise Declined  # the DQ nodes that read it go first, and leave it unused
        site.replace(_levels(site).astype(stored_type(site)))
        return
    source = quantizer(site)
    levels = _levels(source) if source else site.input(0).astype(np.float32)
    result = (levels - _operand(site, 2) if site.optional(2) else levels) * _operand(site, 1)
    site.replace(result.astype(site.node.outputs[0].dtype or site.input(1).dtype))


def _is_stored(site: Site) -> bool:
    result = site.node.outputs[0]
    return any(node.op != "DequantizeLinear" for node in result.outputs) or result in site.g.graph.outputs


def _levels(site: Site) -> Value:
    """What a Q node gives, as floats."""
    g, bounds = site.g, ml_dtypes.iinfo(stored_type(site))  # type: ignore[no-untyped-call]
    levels = g.op("Round", site.input(0).astype(np.float32) / _operand(site, 1))
    levels = levels + _operand(site, 2) if site.optional(2) else levels
    return g.op("Clip", levels, g.like(bounds.min, levels), g.like(bounds.max, levels))


def _operand(site: Site, position: int) -> Value:
    stored = site.known(site.input(position))
    values = site.input(position).astype(np.float32) if stored is None else site.g.constant(stored, np.float32)
    return site.folded(spread(site, values))


RULE = Rule(
    ("DequantizeLinear", "QuantizeLinear"),
    rewrite,
    "became float arithmetic",
    "TensorRT's INT8 layers need int8 with a zero point of 0, so layers with another run in float. For INT8 speed, "
    "start from the float model with precision: int8",
    domains=(None, MICROSOFT),
)

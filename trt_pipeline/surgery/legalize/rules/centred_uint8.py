"""uint8 with a zero point of 128 is int8 with a zero point of 0."""

from __future__ import annotations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.quantised import QuantParams, quantizer, stored_type, zero_point
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    source = quantizer(site)
    if source is None or not (_is_centred(source) and _is_centred(site)):
        raise Declined
    site.replace(_symmetric(site).dequantize(_symmetric(source).quantize(source.input(0), np.int8)))


def _is_centred(site: Site) -> bool:
    plain = stored_type(site) == np.uint8 and not site.attr("block_size", 0)
    return (
        plain
        and (zero := site.optional(2)) is not None
        and site.known(zero) is not None
        and bool((zero_point(site) == 128).all())
    )


def _symmetric(site: Site) -> QuantParams:
    return QuantParams(site.input(1), site.g.constant(np.zeros_like(zero_point(site)), np.int8), site.attr("axis", 1))


RULE = Rule(("DequantizeLinear",), rewrite, "became int8 with a zero point of 0")

"""An STFT's window and sizes are computed now, since the parser takes them only as stored constants."""

from __future__ import annotations

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.limits.operands import computed_operands


def rewrite(site: Site) -> None:
    if not (values := {position: site.constant(position) for position in computed_operands(site.node)}):
        raise Declined
    for position, value in values.items():
        site.node.inputs[position] = site.g.constant(value).tensor


RULE = Rule(("STFT",), rewrite, "now has its window and sizes as constants")

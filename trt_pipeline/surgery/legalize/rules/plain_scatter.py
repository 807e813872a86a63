"""`reduction="none"` is the default, and older parsers refuse a ScatterND that says so."""

from __future__ import annotations

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    if site.attr("reduction") != "none":
        raise Declined
    site.replace(site.g.op("ScatterND", site.input(0), site.input(1), site.input(2)))


RULE = Rule(("ScatterND",), rewrite, 'left out reduction="none"')

"""A running product, in steps that each double how far back it reaches."""

from __future__ import annotations

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.legalize.axes import cut, pad
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    x = site.input(0)
    rank = site.rank(x)
    axis = int(site.constant(1).item()) % rank
    size = site.size(x, axis)

    def earlier(values: Value, steps: int) -> Value:
        if site.attr("reverse", 0):
            return cut(pad(values, rank, axis, 0, steps, 1), axis, steps)
        return cut(pad(values, rank, axis, steps, 0, 1), axis, 0, size)

    x = earlier(x, 1) if site.attr("exclusive", 0) else x
    for step in range((size - 1).bit_length()):
        x = x * earlier(x, 1 << step)
    site.replace(x)


RULE = Rule(("CumProd",), rewrite, "became products of shifted copies", "CumProd of length n takes log2(n) passes")

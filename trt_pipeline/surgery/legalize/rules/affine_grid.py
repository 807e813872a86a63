"""AffineGrid is each pixel's coordinates, from -1 to 1, times the transposed transform."""

from __future__ import annotations

import operator
from functools import reduce

from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, theta, sizes = site.g, site.input(0), site.input(1)
    rank = site.size(sizes, 0) - 2
    *columns, shift = (g.reshape(cut(theta, 2, at, at + 1), [0, *[1] * rank, rank]) for at in range(rank + 1))
    terms = [shift]
    for axis, column in enumerate(reversed(columns)):  # the transform takes x first, which is the last axis
        size = cut(sizes, 0, axis + 2, axis + 3)
        steps, extent = g.arange(size).astype(theta.dtype), size.astype(theta.dtype)
        along = steps * 2 / g.maximum(extent - 1, 1) if site.attr("align_corners", 0) else (steps * 2 + 1) / extent
        terms.append(g.reshape(along - 1, [-1] + [1] * (rank - axis)) * column)
    site.replace(reduce(operator.add, terms))


RULE = Rule(("AffineGrid",), rewrite, "became products and sums")

"""MaxUnpool scatters its values into zeros."""

from __future__ import annotations

from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.windows import read_windows


def rewrite(site: Site) -> None:
    g, x = site.g, site.input(0)
    if (shape := site.optional(2)) is None:
        sizes = [
            (g.size(x, axis) - 1) * window.stride + (window.span - window.before - window.after)
            for axis, window in enumerate(read_windows(site, site.attr("kernel_shape")), start=2)
        ]
        shape = g.dims([g.size(x, 0), g.size(x, 1), *sizes])
    zeros = g.reshape(g.expand(g.like(0, x), shape), [-1])
    scattered = g.op("ScatterND", zeros, g.reshape(site.input(1), [-1, 1]), g.reshape(x, [-1]))
    site.replace(g.reshape(scattered, shape))


RULE = Rule(("MaxUnpool",), rewrite, "became a scatter")

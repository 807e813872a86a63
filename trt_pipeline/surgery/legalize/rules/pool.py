"""A pool is a maximum or a sum of strided slices, along one axis at a time."""

from __future__ import annotations

from functools import partial, reduce

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut, pad
from trt_pipeline.surgery.legalize.integers import bounds
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.windows import WindowAxis, read_windows
from trt_pipeline.surgery.limits.attributes import drops_last_window


def rewrite(site: Site) -> None:
    g, op, x = site.g, site.node.op, site.input(0)
    if site.is_read(1) or not (op == "LpPool" or set(site.attr("dilations", ())) - {1} or drops_last_window(site.node)):
        raise Declined
    windows, p = read_windows(site, site.attr("kernel_shape")), site.attr("p", 2)
    rank = len(windows) + 2
    result = g.op("Pow", g.op("Abs", x), g.like(p, x)) if op == "LpPool" else x
    for axis, window in enumerate(windows, start=2):
        if op == "MaxPool":
            result = _slide(result, rank, axis, window, "Max", bounds(x.dtype)[0], bounds(x.dtype)[0])
        else:
            result = _slide(result, rank, axis, window, "Add")
        if op == "AveragePool":
            ones = g.expand(g.like(1, x), [g.size(x, axis), *[1] * (rank - axis - 1)])
            result = result / _slide(ones, rank - axis, 0, window, "Add", site.attr("count_include_pad", 0))
    site.replace(g.op("Pow", result, g.like(1 / p, x)) if op == "LpPool" else result)


def _slide(
    x: Value, rank: int, axis: int, window: WindowAxis, op: str, padding: float = 0, overhang: float = 0
) -> Value:
    x = pad(pad(x, rank, axis, window.before, window.after, padding), rank, axis, 0, window.overhang, overhang)
    starts = range(0, window.span, window.dilation)
    taps = [cut(x, axis, start, start + 1 - window.span or None, window.stride) for start in starts]
    return reduce(partial(x.builder.op, op), taps)


RULE = Rule(("AveragePool", "LpPool", "MaxPool"), rewrite, "became strided slices along each axis")

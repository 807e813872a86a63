"""A deformable convolution samples its input at each shifted tap, and mixes the samples with a 1x1 convolution."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut, stack
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.windows import WindowAxis, read_windows


def rewrite(site: Site) -> None:
    g, x, weights = site.g, site.input(0), site.input(1)
    if site.rank(x) != 4:
        raise Declined("it is not two-dimensional")
    channels, groups = site.size(weights, 1) * site.attr("group", 1), site.attr("offset_group", 1)
    down, across = read_windows(site, [site.size(weights, 2), site.size(weights, 3)])
    height, width, rows, columns = (g.size(one, axis) for one in (x, site.input(2)) for axis in (2, 3))
    taps, places = down.taps * across.taps, rows * columns

    def reshaped(values: Value, *sizes: Value | int) -> Value:
        return g.reshape(values, site.folded(g.dims(sizes)))

    def centres(window: WindowAxis, count: Value, *new_axes: int) -> Value:
        """Where each tap of each window lies along one axis, spread over `[taps down, taps across, rows, columns]`."""
        first = np.arange(window.taps)[:, None] * window.dilation - window.before + 0.5
        along = g.unsqueeze(g.arange(count).astype(np.float32) * window.stride + first, *new_axes)
        return g.expand(along, [down.taps, across.taps, rows, columns])

    regular = reshaped(stack([centres(across, columns, 0, 2), centres(down, rows, 1, 3)], 4), taps, places, 2)
    pixel = 2 / g.concat([width, height], 0).astype(np.float32)
    offsets = g.transpose(reshaped(site.input(2), -1, taps, 2, places), [0, 1, 3, 2])
    offsets = g.concat([cut(offsets, 3, 1), cut(offsets, 3, 0, 1)], 3)  # GridSample takes x before y
    grid = offsets * site.folded(pixel.astype(x.dtype)) + site.folded((regular * pixel - 1).astype(x.dtype))
    samples = g.op("GridSample", reshaped(x, -1, channels // groups, height, width), grid)
    if mask := site.optional(4):
        samples = samples * reshaped(mask, -1, 1, taps, places)

    operands = reshaped(samples, -1, channels * taps, rows, columns), site.folded(g.reshape(weights, [0, -1, 1, 1]))
    site.replace(g.op("Conv", *operands, *filter(None, [site.optional(3)]), group=site.attr("group", 1)))


RULE = Rule(
    ("DeformConv",),
    rewrite,
    "became GridSample and a 1x1 convolution",
    "DeformConv writes out a copy of its input for each tap",
)

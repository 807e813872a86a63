"""A deformable convolution samples its input at each shifted tap, and mixes the samples with a 1x1 convolution."""

from __future__ import annotations

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.windows import read_windows


def rewrite(site: Site) -> None:
    g, x, weights = site.g, site.input(0), site.input(1)
    if site.rank(x) != 4:
        raise Declined("it is not two-dimensional")
    channels, height, width = (site.size(x, axis) for axis in (1, 2, 3))
    down, across = read_windows(site, [site.size(weights, 2), site.size(weights, 3)])
    groups, taps, rows, columns = (
        site.attr("offset_group", 1),
        down.taps * across.taps,
        down.count(height),
        across.count(width),
    )

    ys, xs = down.positions(height)[:, None, :, None], across.positions(width)[None, :, None, :]
    regular = np.stack(np.broadcast_arrays(xs, ys), axis=-1).reshape(taps, rows * columns, 2)
    offsets = g.transpose(g.reshape(site.input(2), [-1, taps, 2, rows * columns]), [0, 1, 3, 2])
    offsets = g.concat([cut(offsets, 3, 1), cut(offsets, 3, 0, 1)], 3)  # GridSample takes x before y
    pixel = 2 / np.array([width, height])
    grid = offsets * pixel + ((regular + 0.5) * pixel - 1)
    samples = g.op("GridSample", g.reshape(x, [-1, channels // groups, height, width]), grid)
    if mask := site.optional(4):
        samples = samples * g.reshape(mask, [-1, 1, taps, rows * columns])

    operands = g.reshape(samples, [-1, channels * taps, rows, columns]), site.folded(g.reshape(weights, [0, -1, 1, 1]))
    site.replace(g.op("Conv", *operands, *filter(None, [site.optional(3)]), group=site.attr("group", 1)))


RULE = Rule(
    ("DeformConv",),
    rewrite,
    "became GridSample and a 1x1 convolution",
    "DeformConv writes out a copy of its input for each tap",
)

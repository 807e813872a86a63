"""MaxPool's indices are the first position in each window that holds its maximum."""

from __future__ import annotations

import math

import numpy as np

from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import pad
from trt_pipeline.surgery.legalize.integers import bounds
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.windows import flat_positions, read_windows


def rewrite(site: Site) -> None:
    if not site.is_read(1):
        raise Declined
    g, x = site.g, site.input(0)
    sizes = [site.size(x, axis) for axis in range(2, site.rank(x))]
    length, positions = (
        math.prod(sizes),
        g.constant(flat_positions(read_windows(site, site.attr("kernel_shape")), sizes)),
    )
    lowest, _ = bounds(x.dtype)
    taps = g.op("Gather", pad(g.reshape(x, [0, 0, length]), 3, 2, 0, 1, lowest), positions, axis=2)
    largest = g.reduce("Max", taps, 2, keepdims=True)
    # A window of NaN matches nothing, and must still give an index within the image.
    first = g.reduce("Min", g.where(taps.equals(largest), positions, length - 1), 2)
    if site.attr("storage_order", 0):
        first = g.op("Gather", g.constant(np.arange(length).reshape(sizes, order="F").ravel(), np.int64), first)
    images, channels = (g.reshape(g.arange(g.size(x, axis)), [-1] + [1] * (len(sizes) + 1 - axis)) for axis in (0, 1))
    site.replace(g.squeeze(largest, 2), first + (images * g.size(x, 1) + channels) * length)


RULE = Rule(
    ("MaxPool",),
    rewrite,
    "became a search of each window",
    "a MaxPool with indices copies its input once for each tap",
)

"""A GridSample of a volume looks up the voxels around each point, and blends them."""

from __future__ import annotations

import operator
from functools import reduce
from itertools import product

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.rule import Rule, Site

#: An index along one axis, its weight, and whether it lies in the volume. All are `[N,1,points]`.
_Neighbour = tuple[Value, Value, Value]


def rewrite(site: Site) -> None:
    g, x, grid = site.g, site.input(0), site.input(1)
    if "cubic" in site.attr("mode", "linear"):
        raise Declined("its mode is cubic")
    voxels, points = g.reshape(x, [0, 0, -1]), g.transpose(g.reshape(grid, [0, -1, 3]), [0, 2, 1]).astype(np.float32)
    # The grid gives x first, which is the last axis.
    axes = [_neighbours(site, cut(points, 1, 4 - axis, 5 - axis), g.size(x, axis)) for axis in (2, 3, 4)]
    terms = []
    for corner in product(*axes):
        (plane, row, column), weights, inside = zip(*corner, strict=True)
        index = g.expand((plane * g.size(x, 3) + row) * g.size(x, 4) + column, [1, g.size(x, 1), 1])
        values = g.where(reduce(operator.and_, inside), g.take_along(voxels, index, 2), 0)
        terms.append(values * reduce(operator.mul, weights).astype(x.dtype))
    site.replace(g.reshape(reduce(operator.add, terms), [0, 0, *(g.size(grid, axis) for axis in (1, 2, 3))]))


def _neighbours(site: Site, coordinate: Value, size: Value) -> list[_Neighbour]:
    g, last, padding = site.g, size.astype(np.float32) - 1, site.attr("padding_mode", "zeros")
    # -1 and 1 are the middles of the outer voxels, or else their outer faces.
    first, span = (0.0, last) if site.attr("align_corners", 0) else (-0.5, last + 1)
    position = (coordinate + 1) / 2 * span + first
    if padding == "reflection":
        phase = g.op("Mod", g.op("Abs", position - first), g.maximum(2 * span, 1), fmod=1)
        position = span - g.op("Abs", phase - span) + first
    if padding != "zeros":
        position = g.minimum(g.maximum(position, 0), last)
    before = g.op("Floor", position)
    taps = [(before, 1 - (position - before)), (before + 1, position - before)]
    if site.attr("mode") == "nearest":
        taps = [(g.op("Round", position), g.like(1, position))]
    return [
        (g.minimum(g.maximum(at, 0), last).astype(np.int64), weight, ~((at < 0) | (at > last))) for at, weight in taps
    ]


RULE = Rule(("GridSample",), rewrite, "became lookups and a weighted sum", "a 5-D GridSample looks up eight voxels")

"""RoiAlign with a fixed number of samples in each bin looks up the four pixels around each, and averages them."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, x, ratio = site.g, site.input(0), site.attr("sampling_ratio", 0)
    if not ratio:
        raise Declined("with a sampling_ratio of 0, the number of samples depends on each box")
    if site.attr("mode", "avg") != "avg":
        raise Declined('its mode is not "avg"')
    height, width = site.attr("output_height", 1), site.attr("output_width", 1)
    pixels = g.reshape(g.transpose(x, [0, 2, 3, 1]), [-1, g.size(x, 1)])
    image = g.reshape(site.input(2), [-1, 1, 1]) * g.size(x, 2)
    (rows, row_inside), (columns, column_inside) = (
        _neighbours(site, 1, height * ratio, g.size(x, 2)),
        _neighbours(site, 0, width * ratio, g.size(x, 3)),
    )
    terms = [
        g.op("Gather", pixels, (image + g.unsqueeze(row, 2)) * g.size(x, 3) + g.unsqueeze(column, 1))
        * g.unsqueeze(g.unsqueeze(down, 2) * g.unsqueeze(across, 1), 3)
        for row, down in rows
        for column, across in columns
    ]
    inside = g.unsqueeze(row_inside, 2, 3) & g.unsqueeze(column_inside, 1, 3)
    bins = g.reshape(g.where(inside, reduce(operator.add, terms), 0), [0, height, ratio, width, ratio, g.size(x, 1)])
    site.replace(g.transpose(g.reduce("Mean", bins, 2, 4), [0, 3, 1, 2]))


def _neighbours(site: Site, coordinate: int, samples: int, size: Value) -> tuple[list[tuple[Value, Value]], Value]:
    """The pixel before and after each sample along one axis, with their weights, and whether it is in the image."""
    g, boxes = site.g, site.input(1) * site.attr("spatial_scale", 1.0)
    start, end = (cut(boxes, 1, at, at + 1) for at in (coordinate, coordinate + 2))
    default = "half_pixel" if g.model.opset >= 16 else "output_half_pixel"
    if site.attr("coordinate_transformation_mode", default) == "half_pixel":
        start, length = start - 0.5, end - start
    else:
        length = g.maximum(end - start, 1)
    position, extent = start + length * ((np.arange(samples) + 0.5) / samples), size.astype(boxes.dtype)
    inside = ~((position < -1) | (position > extent))
    position = g.minimum(g.maximum(position, 0), extent - 1)
    before = g.op("Floor", position)
    index, share = before.astype(np.int64), position - before
    return [(index, 1 - share), (g.minimum(index + 1, size - 1), share)], inside


RULE = Rule(("RoiAlign",), rewrite, "became lookups and a mean", "RoiAlign writes out every sample of every bin")

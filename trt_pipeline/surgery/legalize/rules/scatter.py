"""A scatter with a reduction compares every index with every destination, and reduces over those that match."""

from __future__ import annotations

import math

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.sizes import Dims
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.integers import bounds
from trt_pipeline.surgery.legalize.rule import Rule, Site, require_small

#: Each with the operator that reduces the updates, and the one that joins the result to the data.
_REDUCTIONS = {"add": ("Sum", "Add"), "mul": ("Prod", "Mul"), "max": ("Max", "Max"), "min": ("Min", "Min")}


def rewrite(site: Site) -> None:
    if (reduction := site.attr("reduction", "none")) not in _REDUCTIONS:
        raise Declined("" if reduction == "none" else f'its reduction is "{reduction}"')
    if np.dtype(site.input(0).dtype).kind == "b":
        raise Declined("it reduces booleans")
    totals = _elements(site) if site.node.op == "ScatterElements" else _slices(site)
    site.replace(site.g.op(_REDUCTIONS[reduction][1], site.input(0), totals))


def _elements(site: Site) -> Value:
    g, data, indices, updates = site.g, site.input(0), site.input(1), site.input(2)
    rank = site.rank(data)
    axis = site.attr("axis", 0) % rank
    by_rows = _same_along_rows(site, indices, axis)
    for later in range(axis + 1, rank) if by_rows else ():
        indices = cut(indices, later, 0, 1)
    _limit(site, site.shape(data)[axis : axis + 1], site.shape(updates), axis, by_rows)
    length = g.size(data, axis)
    totals = _reduce(site, _from_start(indices, length), updates, length, axis, rank, by_rows)
    if all(
        one == other
        for at, (one, other) in enumerate(zip(site.shape(data), site.shape(updates), strict=True))
        if at != axis
    ):
        return totals
    # The indices may cover only a corner of the data.
    pads = g.concat([g.ints([0] * rank), g.shape(data) - g.shape(totals)], 0)
    return g.op("Pad", totals, pads, g.like(_neutral(site), totals))


def _slices(site: Site) -> Value:
    """ScatterND is a scatter of rows, once the axes that it indexes are flattened into one."""
    g, data, indices = site.g, site.input(0), site.input(1)
    depth, outer = site.size(indices, -1), site.rank(indices) - 1
    _limit(site, site.shape(data)[:depth], site.shape(site.input(2)), outer - 1, by_rows=True)
    indices = g.reshape(indices, [-1, depth])
    rows, length = _from_start(cut(indices, 1, 0, 1), g.size(data, 0)), g.size(data, 0)
    for axis in range(1, depth):
        size = g.size(data, axis)
        rows, length = rows * size + _from_start(cut(indices, 1, axis, axis + 1), size), length * size
    updates = g.op("Flatten", site.input(2), axis=outer)
    return g.reshape(_reduce(site, rows, updates, length, 0, 2, by_rows=True), g.shape(data))


def _reduce(site: Site, indices: Value, updates: Value, length: Value, axis: int, rank: int, by_rows: bool) -> Value:
    """The updates that go to each of `length` places along `axis`, reduced."""
    g = site.g
    places = g.reshape(g.arange(length), [-1] + [1] * (rank - axis))
    hits = g.unsqueeze(indices, axis).equals(places)  # [..., places, updates, ...]
    if not _is_product(site, by_rows):
        candidates = g.where(hits, g.unsqueeze(updates, axis), _neutral(site))
        return g.reduce(_REDUCTIONS[site.attr("reduction")][0], candidates, axis + 1)
    sums = _sum_hits(g.reshape(hits, [0] * (axis + 2)), g.reshape(updates, [0] * (axis + 1) + [-1]))
    return g.reshape(sums, [0] * (axis + 1) + [g.size(updates, later) for later in range(axis + 1, rank)])


def _sum_hits(hits: Value, updates: Value) -> Value:
    """`hits @ updates`. A miss times an infinity would be NaN, so those are counted apart. NaN counts as both."""
    g, table = updates.builder, hits.astype(updates.dtype)
    below_top, above_bottom = updates < np.inf, updates > -np.inf
    sums = table @ g.where(below_top & above_bottom, updates, 0)
    for is_other, infinity in ((below_top, np.inf), (above_bottom, -np.inf)):
        sums = sums + g.where(table @ (~is_other).astype(updates.dtype) > 0, g.like(infinity, sums), 0)
    return sums


def _is_product(site: Site, by_rows: bool) -> bool:
    return by_rows and site.attr("reduction") == "add" and "float" in np.dtype(site.input(0).dtype).name


def _same_along_rows(site: Site, indices: Value, axis: int) -> bool:
    """Whether the axes after `axis` only repeat an index, as `index.unsqueeze(-1).expand_as(updates)` does."""
    later = site.rank(indices) - axis - 1
    node = producer(indices.tensor)
    source = site.g.wrap(node.inputs[0]) if node is not None and node.op in ("Expand", "Tile") else indices
    return all(size == 1 for size in site.shape(source)[::-1][:later])


def _limit(site: Site, places: Dims, updates: Dims, axis: int, by_rows: bool) -> None:
    sizes = [*places, *(updates[: axis + 1] if _is_product(site, by_rows) else updates)]
    require_small(math.prod(size for size in sizes if isinstance(size, int)), "the table of indices by destinations")


def _from_start(indices: Value, length: Value) -> Value:
    indices = indices.astype(np.int64)
    return indices.builder.where(indices < 0, indices + length, indices)


def _neutral(site: Site) -> float:
    lowest, highest = bounds(site.input(0).dtype)
    return {"add": 0, "mul": 1, "max": lowest, "min": highest}[site.attr("reduction")]


RULE = Rule(
    ("ScatterElements", "ScatterND"),
    rewrite,
    "became a reduction over the indices that match",
    "a scatter with a reduction takes work and memory in proportion to its indices times its destinations",
)

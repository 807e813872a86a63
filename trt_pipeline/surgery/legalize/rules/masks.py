"""`x[mask] = f(x[mask])` is `where(mask, f(x), x)`, as long as f treats each selected row by itself."""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.walk import descendants
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.integers import bounds
from trt_pipeline.surgery.legalize.rule import Rule, Site
from trt_pipeline.surgery.legalize.selections import MaskedRows, mask_behind, same_values, select

_DATA_DEPENDENT = "the size of its result depends on the data, and is not undone by x[mask] = ... or by a sum"
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")


def rewrite(site: Site) -> None:
    """The work is done where the selection ends, at a later node that has a fixed shape again."""
    own = {id(node) for node in site.g.graph.nodes}

    def is_live(node: gs.Node) -> bool:
        return id(node) in own and any(map(site.at(node).is_read, range(len(node.outputs))))

    for node in filter(is_live, descendants(site.node.outputs[:1], is_live)):
        end = site.at(node)
        if node.op == "ScatterND" and (mask := mask_behind(end, node.inputs[1])):
            return _assign(end, mask)
        if node.op in _REDUCTIONS and (selection := _reduced(end)):
            return _reduce(end, selection)
    raise Declined(_DATA_DEPENDENT)


def _assign(site: Site, mask: Value) -> None:
    g, base = site.g, site.input(0)
    updates = _without_resizing(site.node.inputs[2])
    if site.attr("reduction", "none") != "none":
        raise Declined("it feeds a scatter with a reduction")
    if selection := select(site, updates):
        depth = site.rank(selection.mask)
        if not any(same_values(site, own, selection.mask) for own in (mask, _before_spreading(site, mask, depth))):
            raise Declined("the values are selected with one mask and assigned with another")
        if site.shape(selection.rows)[1:] != site.shape(base)[depth:]:
            raise Declined("the selected rows change their shape before they are assigned")
        values = g.reshape(selection.rows, g.shape(base))
    elif (fill := site.known(g.wrap(updates))) is not None and fill.size == 1:
        values = g.constant(fill.reshape(()))
    else:
        raise Declined("the assigned values do not come from the rows that the same mask selects")
    later = range(site.rank(mask), site.rank(base))
    site.replace(g.where(g.unsqueeze(mask, *later) if later else mask, values, base))


def _without_resizing(tensor: gs.Tensor) -> gs.Tensor:
    """Exporters expand, flatten and cut the values to the number of places, which they already have."""
    for op in ("Slice", "Reshape", "Reshape", "Expand"):
        if (node := producer(tensor)) is not None and node.op == op and (op != "Slice" or _is_prefix(node)):
            tensor = node.inputs[0]
    return tensor


def _is_prefix(node: gs.Node) -> bool:
    source, starts = producer(node.inputs[0]), node.inputs[1]
    from_zero = isinstance(starts, gs.Constant) and not np.any(starts.values)
    flat = source is not None and source.op == "Reshape" and len(node.inputs[0].shape or ()) == 1
    return from_zero and flat and len(node.inputs) < 5


def _before_spreading(site: Site, mask: Value, depth: int) -> Value:
    """A mask of rows, from the copy of it that an exporter spread over every element."""
    tensor, node = mask.tensor, producer(mask.tensor)
    if node is not None and node.op == "Expand" and site.rank(site.g.wrap(node.inputs[0])) == site.rank(mask):
        tensor = node.inputs[0]
    while (node := producer(tensor)) is not None and node.op == "Unsqueeze":
        inner = site.shape(site.g.wrap(node.inputs[0]))
        if len(inner) < depth or site.shape(site.g.wrap(tensor))[: len(inner)] != inner:
            break
        tensor = node.inputs[0]
    return site.g.wrap(tensor)


def _reduced(site: Site) -> MaskedRows | None:
    """The selection that this node reduces to a fixed shape, if it does."""
    axes = site.facts.axes(site.node)
    try:
        if axes is None or site.attr("noop_with_empty_axes", 0) or not (found := select(site, site.node.inputs[0])):
            return None
    except Declined:  # such as a count of the rows, which goes when the assignment does
        return None
    return found if not axes or 0 in axes or -site.rank(found.rows) in axes else None


def _reduce(site: Site, selection: MaskedRows) -> None:
    g, rows, kind = site.g, selection.rows, site.node.op.removeprefix("Reduce")
    axes, keep = site.facts.axes(site.node) or range(site.rank(rows)), bool(site.attr("keepdims", 1))
    chosen = g.reshape(selection.mask, [-1] + [1] * (site.rank(rows) - 1))
    lowest, highest = bounds(rows.dtype)
    neutral = {"Max": lowest, "Min": highest}.get(kind, 0)
    result = g.reduce("Sum" if kind == "Mean" else kind, g.where(chosen, rows, neutral), *axes, keepdims=keep)
    if kind == "Mean":
        result = result / g.reduce("Sum", g.expand(chosen.astype(rows.dtype), g.shape(rows)), *axes, keepdims=keep)
    site.replace(result)


RULE = Rule(
    ("Compress", "NonZero"),
    rewrite,
    "became a Where",
    "what was computed for the rows that a mask selects is now computed for all rows",
)

"""A sort of which only one end is read is a TopK of that many values."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.operators import INT32_MAX, INT64_MAX
from trt_pipeline.surgery.editing import Declined, rewire
from trt_pipeline.surgery.legalize.axes import cut
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    g, node, x = site.g, site.node, site.input(0)
    if any(tensor is result for tensor in node.outputs for result in g.graph.outputs) or _is_cut(site):
        raise Declined
    readers = [site.at(reader) for tensor in node.outputs for reader in tensor.outputs]
    places = [place for reader in readers for place in _places(reader, site.attr("axis", -1), site.rank(x))]
    if not places or (min(places) < 0 <= max(places)):
        raise Declined
    from_the_end, count, axis = min(places) < 0, site.known(site.input(1)), site.attr("axis", -1)
    needed = -min(places) if from_the_end else max(places) + 1
    if count is not None and count.item() <= needed:
        raise Declined
    if not from_the_end:
        node.inputs[1] = site.folded(g.minimum(site.input(1), [needed])).tensor
        return
    if count is None or count.item() != site.shape(x)[axis]:
        raise Declined
    # Reversing the input too keeps equal values in the order that the whole sort gave them.
    largest = 1 - site.attr("largest", 1)
    values, indices = g.node(
        "TopK", [_reversed(x, axis), g.ints([needed])], [x.dtype, np.int64], axis=axis, largest=largest
    )
    for old, new in zip(node.outputs, (values, count.item() - 1 - indices), strict=True):
        rewire(old, _reversed(new, axis).tensor)


def _is_cut(site: Site) -> bool:
    return any(node.op == "Min" for node in site.node.inputs[1].inputs)


def _places(reader: Site, axis: int, rank: int) -> tuple[int, int]:
    """The first and the last place that it reads along `axis`. Negative ones count from the end.

    A slice that ends at `INT32_MAX` or beyond goes to the end.
    """
    if reader.node.domain:
        raise Declined
    if reader.node.op == "Gather" and reader.attr("axis", 0) % rank == axis % rank:
        return int(reader.constant(1).min()), int(reader.constant(1).max())
    if reader.node.op == "Slice":
        starts, ends = reader.constant(1).tolist(), reader.constant(2).tolist()
        axes = reader.constant(3).tolist() if reader.optional(3) else range(len(starts))
        steps = reader.constant(4).tolist() if reader.optional(4) else [1] * len(starts)
        for start, end, along, step in zip(starts, ends, axes, steps, strict=True):
            if (
                along % rank == axis % rank
                and step > 0
                and (0 <= start < end < INT32_MAX or (start < 0 and (end < 0 or end >= INT32_MAX)))
            ):
                return start, end - 1 if end < INT32_MAX else -1
    raise Declined


def _reversed(x: Value, axis: int) -> Value:
    return cut(x, axis, -1, -INT64_MAX, -1)


RULE = Rule(("TopK",), rewrite, "now takes only as many values as are read", eager=True)

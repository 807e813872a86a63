"""Giving fixed shapes to the filters around a `NonMaxSuppression`.

A filter such as `boxes[scores > 0.25]` then passes every row, and a mask says which rows it would have kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.flow import Flow, reads
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.surgery.recipe_text import shortest

_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Filters:
    #: What each filter tested.
    masks: list[gs.Tensor]
    #: For each NMS: which of its boxes passed the filters before it, and the masks of those after it.
    offered: list[gs.Tensor | None]
    accepted: list[list[gs.Tensor]]
    #: The new `TopK` nodes, by the name of the one that each replaces.
    sorts: dict[str, gs.Node]


def open_filters(g: Builder, flow: Flow, nodes: Sequence[gs.Node]) -> tuple[Filters, set[str]]:
    """Also gives the names of the tensors whose rows change. Filters that no NMS meets are left alone."""
    every = [node for node in g.graph.nodes if node.op in ("NonZero", "Compress")]
    upstream = {each.name for each in flow.upstream(tensor for node in nodes for tensor in node.inputs[:2])}
    # A mask that selects the node's boxes may also select what is gathered later.
    shared = {_mask(each).name for each in every if each.name in upstream}
    after = [flow.downstream(node.outputs) for node in nodes]
    filters = [each for each in every if _mask(each).name in shared.union(*after)]
    changed = flow.downstream(node.outputs[0] for node in (*nodes, *filters))
    masks = {each.name: g.op("Identity", g.wrap(_mask(each)).astype(np.bool_)) for each in filters}

    passed: dict[str, Value] = {}  # by tensor: which of its rows the filters so far would have kept
    sorts = {}
    for node in [node for node in g.graph.nodes if node.name in upstream]:
        results, rows = list(node.outputs), _inherited(g, node, passed)
        if node.name in masks:
            rows = _narrow(g, passed.get(_mask(node).name), masks[node.name])
        elif node.op == "TopK" and (rows is not None or _is_too_long(node)):
            rows, sorts[node.name] = _sort_passed_first(g, node, rows)
        elif _is_largest_coordinate(node):
            _take_largest_passed(g, node, rows)
        passed |= {tensor.name: rows for tensor in results if rows is not None}
    offered = [passed[node.inputs[1].name].tensor if node.inputs[1].name in passed else None for node in nodes]
    accepted = [[masks[each.name].tensor for each in filters if _mask(each).name in names] for names in after]
    for each in filters:
        _pass_every_row(g, each)
    return Filters([mask.tensor for mask in masks.values()], offered, accepted, sorts), changed


def compared_with_constant(mask: gs.Tensor) -> tuple[gs.Tensor, float] | None:
    """What a mask requires to be above a constant, and that constant."""
    node = producer(mask)
    while node is not None and node.op in _RESHAPING:
        node = producer(node.inputs[0])
    if node is None or node.op not in ("Greater", "GreaterOrEqual"):
        return None
    limit = constant_value(node.inputs[1])
    return (node.inputs[0], shortest(limit.item())) if limit is not None and limit.size == 1 else None


def _mask(node: gs.Node) -> gs.Tensor:
    return node.inputs[1 if node.op == "Compress" else 0]


def _inherited(g: Builder, node: gs.Node, passed: dict[str, Value]) -> Value | None:
    """A gather has the rows of its indices. Lists that are joined or cut take their masks with them."""
    sources = reads(node)[:: -1 if node.op.startswith("Gather") else 1]
    rows = next((passed[tensor.name] for tensor in sources if tensor.name in passed), None)
    rank = len(node.outputs[0].shape or ())
    if rows is not None and node.op == "Concat" and node.attrs["axis"] in (0, -rank):
        everything = (g.expand(g.constant(True), g.size(g.wrap(tensor), 0)) for tensor in node.inputs)
        return g.concat([passed.get(t.name, whole) for t, whole in zip(node.inputs, everything, strict=True)], 0)
    if rows is not None and node.op == "Slice" and rank == 1:
        return g.op("Slice", rows, *map(g.wrap, node.inputs[1:]))
    return rows


def _narrow(g: Builder, passed: Value | None, mask: Value) -> Value:
    """A mask of more axes makes a row of each entry, as when every class of a box is passed."""
    if passed is None:
        return mask if len(mask.tensor.shape or ()) == 1 else g.reshape(mask, [-1])
    return g.reshape(g.reshape(mask, [g.size(passed, 0), -1]) & g.unsqueeze(passed, 1), [-1])


def _is_too_long(node: gs.Node) -> bool:
    count = constant_value(node.inputs[1])
    return count is not None and count.item() > MAX_TOP_K


def _sort_passed_first(g: Builder, node: gs.Node, passed: Value | None) -> tuple[Value | None, gs.Node]:
    """The mask in the new order, and the new node."""
    values, is_list = g.wrap(node.inputs[0]), len(node.inputs[0].shape or ()) == 1
    if not node.attrs.get("largest", 1) or (passed is not None and not is_list):
        raise InputError(f'"{node.name}" sorts the filtered boxes by something other than one list of scores.')
    ranked = values if passed is None else g.where(passed, values, -np.inf)
    # A list becomes one row, so that a batch can later lie along the first axis.
    ranked, axis = (g.reshape(ranked, [1, -1]), 1) if is_list else (ranked, node.attrs.get("axis", -1))
    count = g.minimum(g.wrap(node.inputs[1]).astype(np.float32), MAX_TOP_K).astype(np.int64)
    best, index = g.node("TopK", [ranked, count], [values.dtype, np.int64], axis=axis)
    sort = best.tensor.inputs[0]
    rows = None if passed is None else g.reshape(best > -np.inf, [-1])
    index = g.reshape(index, [-1]) if is_list else index
    for old, new in zip(list(node.outputs), (g.op("Gather", values, index) if is_list else best, index), strict=True):
        g.replace(old, g.op("Identity", new))
    return rows, sort


def _is_largest_coordinate(node: gs.Node) -> bool:
    """torchvision moves the classes apart by that much."""
    of_all = node.op == "ReduceMax" and len(node.inputs) == 1 and "axes" not in node.attrs
    return of_all and list(node.inputs[0].shape or ())[1:] == [4]


def _take_largest_passed(g: Builder, node: gs.Node, passed: Value | None) -> None:
    boxes, result = g.wrap(node.inputs[0]), node.outputs[0]
    boxes = boxes if passed is None else g.where(g.unsqueeze(passed, 1), boxes, 0)
    # It gets the rank of the labels that it multiplies, so that a batch can lie along the first axis of both.
    user = result
    while not user.shape and user.outputs:
        user = user.outputs[0].outputs[0]
    g.replace(result, g.reshape(g.reduce("Max", g.reshape(boxes, [1, -1]), 1), [1] * len(user.shape or [1])))
    result.shape = None


def _pass_every_row(g: Builder, node: gs.Node) -> None:
    mask, result = g.wrap(_mask(node)), node.outputs[0]
    if node.op == "Compress":
        data = g.wrap(node.inputs[0])
        g.replace(result, data if "axis" in node.attrs else g.reshape(data, [-1]))
        return
    if mask.tensor.shape is None:
        raise InputError(f'the rank of "{mask.tensor.name}", which filters the boxes, cannot be inferred.')
    rank = len(mask.tensor.shape)
    for reader in _gathers(result) if rank == 1 else ():
        g.replace(reader.outputs[0], g.wrap(reader.inputs[0]))
    axes = (g.reshape(g.arange(g.size(mask, axis)), [-1, *[1] * (rank - axis - 1)]) for axis in range(rank))
    g.replace(result, g.concat([g.reshape(g.expand(axis, g.shape(mask)), [1, -1]) for axis in axes], 0))


def _gathers(positions: gs.Tensor) -> list[gs.Node]:
    """The nodes that only pick rows at `positions`, and so would copy their input."""
    found = []
    for node in positions.outputs:
        rank = {"Gather": 1, "GatherND": 2}.get(node.op)
        if node.op in _RESHAPING and node.inputs[0] is positions:
            found += _gathers(node.outputs[0])
        elif node.inputs[-1] is positions and len(positions.shape or ()) == rank:
            found.append(node)
    return found

"""Finding each `NonMaxSuppression`, and removing what else around it has a size that depends on values.

A filter such as `boxes[scores > 0.25]` then passes every row, and a mask says which rows it would have kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.own_nms.reading import Picks
from trt_pipeline.surgery.passes import simplify
from trt_pipeline.surgery.recipe_text import shortest

OP = "NonMaxSuppression"
SCOPE = "replace_nms"
_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Limits:
    """A node's constant operands. `None` is no limit."""

    per_class: int
    iou_threshold: float
    score_threshold: float | None


@dataclass(frozen=True)
class Site:
    node: gs.Node
    limits: Limits
    #: Which of the node's boxes passed the filters before it, and which of its results pass each one after it.
    offered: gs.Tensor | None
    accepted: Sequence[gs.Tensor]


@dataclass(frozen=True)
class Opened:
    """A copy of a model in which only the `NonMaxSuppression` nodes give results of no fixed size."""

    model: Model
    sites: Sequence[Site]
    #: The names of the outputs that follow from the nodes or the filters.
    outputs: Sequence[str]
    masks: Sequence[gs.Tensor]
    notes: Sequence[str]


def has_own_nms(model: Model) -> bool:
    in_function = any(node.op_type == OP for function in model.header.functions for node in function.node)
    return in_function or any(node.op == OP for node in all_nodes(model.graph))


def open_up(original: Model) -> Opened:
    model = original.copy()
    if any(node.op_type == OP for function in model.header.functions for node in function.node):
        inline_functions(model)
    _enter_branches(model)
    flow = Flow(model)
    nodes = [node for node in model.graph.nodes if node.op == OP]
    if len(nodes) != len(flow.find(OP)):
        raise InputError(f"a {OP} is inside a Loop, so what it keeps cannot be traced.")
    after = flow.downstream(node.outputs[0] for node in nodes)
    if later := next((node for node in nodes if any(tensor.name in after for tensor in node.inputs)), None):
        raise InputError(f'"{later.name}" suppresses what another {OP} has kept, as in a two-stage detector.')

    # A filter that the node reads may also select what is gathered later. Other filters are none of its business.
    filters = [node for node in model.graph.nodes if node.op in ("NonZero", "Compress")]
    before = [_upstream(flow, node, filters) for node in nodes]
    following = [[each for each in filters if _mask(each).name in flow.downstream(node.outputs)] for node in nodes]
    filters = list({id(each): each for group in (*before, *following) for each in group}.values())
    changed = flow.downstream(node.outputs[0] for node in (*nodes, *filters))
    outputs = [tensor.name for tensor in model.graph.outputs if tensor.name in changed]

    g = Builder(model, SCOPE)
    masks = {each.name: g.op("Identity", g.wrap(_mask(each)).astype(np.bool_)).tensor for each in filters}
    order = [node.name for node in model.graph.nodes]
    for each in filters:
        _pass_every_row(g, each)
    fold(model, [*masks.values()])

    sites, notes, flow = [], [], Flow(model)
    for node, earlier, later_ones in zip(nodes, before, following, strict=True):
        sorts = _upstream(flow, node, [each for each in flow.find("TopK") if _sorts_candidates(each, changed)])
        offered = None
        for step in sorted([*earlier, *sorts], key=lambda step: order.index(step.name)):
            if step.op != "TopK":
                offered = _narrow(g, offered, g.wrap(masks[step.name]))
            else:
                offered, capped = _sort_offered_first(g, step, offered)
                notes += [f'"{step.name}" now keeps the best {MAX_TOP_K} rows, which is all that TensorRT can'] * capped
        _keep_class_offsets(g, flow, node, offered)
        sites.append(Site(node, _limits(node), offered and offered.tensor, [masks[each.name] for each in later_ones]))
    kept = [*masks.values(), *(site.offered for site in sites if site.offered is not None)]
    model.graph.outputs += {tensor.name: tensor for tensor in kept}.values()
    model.tidy()
    return Opened(model, sites, outputs, [*masks.values()], notes)


def fold(model: Model, keep: Sequence[gs.Tensor] = ()) -> None:
    """Fold the sizes that have become fixed. `keep` has tensors that nothing reads yet."""
    outputs = list(model.graph.outputs)
    model.graph.outputs = [*outputs, *keep]
    model.tidy()
    simplify.apply(model, simplify.SimplifyOptions(), Context())
    model.graph.outputs = outputs


def _enter_branches(model: Model) -> None:
    """torchvision's `batched_nms` has an `If` that skips the node when there are no boxes."""
    for node in model.graph.nodes:
        holds = [any(inner.op == OP for inner in all_nodes(branch)) for branch in subgraphs(node)]
        if node.op == "If" and sum(holds) == 1:
            taken = subgraphs(node)[holds.index(True)] is node.attrs["then_branch"]
            node.inputs[0] = gs.Constant(model.fresh_name(f"{SCOPE}/taken"), np.array(taken))
    fold(model)


def _limits(node: gs.Node) -> Limits:
    given: list[Any] = [None] * 3
    for position, tensor in enumerate(node.inputs[2:]):
        if (values := constant_value(tensor) if tensor.name else np.empty(0)) is None:
            raise InputError(f'"{node.name}" reads a limit from "{tensor.name}", which must be a constant.')
        given[position] = values.item() if values.size else None
    per_class, iou, score = given
    if not per_class or per_class < 0:
        raise InputError(f'"{node.name}" has a max_output_boxes_per_class of 0, so it never keeps a box.')
    return Limits(per_class, shortest(iou or 0), None if score is None or score == -np.inf else shortest(score))


def _mask(node: gs.Node) -> gs.Tensor:
    return node.inputs[node.op == "Compress"]


def _upstream(flow: Flow, node: gs.Node, among: Sequence[gs.Node]) -> list[gs.Node]:
    """Those of `among` that `node` depends on, or that share their mask with one that it depends on."""
    names = {each.name for each in flow.upstream(node.inputs[:2])}
    masks = {_mask(each).name for each in among if each.name in names and each.op != "TopK"}
    return [each for each in among if each.name in names or (each.op != "TopK" and _mask(each).name in masks)]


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


def _narrow(g: Builder, offered: Value | None, mask: Value) -> Value:
    """A mask of more axes makes a row of each entry, as when every class of a box is offered."""
    if offered is None:
        return mask if len(mask.tensor.shape or ()) == 1 else g.reshape(mask, [-1])
    return g.reshape(g.reshape(mask, [g.size(offered, 0), -1]) & g.unsqueeze(offered, 1), [-1])


def _sorts_candidates(node: gs.Node, filtered: set[str]) -> bool:
    count = constant_value(node.inputs[1])
    return node.outputs[0].name in filtered or (count is not None and count.item() > MAX_TOP_K)


def _sort_offered_first(g: Builder, node: gs.Node, offered: Value | None) -> tuple[Value | None, bool]:
    """The mask in the new order, and whether the sort had to be cut short."""
    values, count, axis = g.wrap(node.inputs[0]), constant_value(node.inputs[1]), node.attrs.get("axis", -1)
    if not node.attrs.get("largest", 1) or (offered is not None and len(values.tensor.shape or ()) != 1):
        raise InputError(f'"{node.name}" sorts the filtered boxes by something other than one list of scores.')
    capped = count is None or count.item() > MAX_TOP_K
    size = g.minimum(g.wrap(node.inputs[1]), MAX_TOP_K)
    ranked = values if offered is None else g.where(offered, values, -np.inf)
    # As one row, so that a batch can later lie along the first axis.
    flat = len(values.tensor.shape or ()) == 1
    ranked, axis = (g.reshape(ranked, [1, -1]), 1) if flat else (ranked, axis)
    best, index = g.node("TopK", [ranked, size], [values.dtype, np.int64], axis=axis)
    index = g.reshape(index, [-1]) if flat else index
    sorted_values, sorted_index = node.outputs
    g.replace(sorted_values, g.op("Gather", values, index) if flat else best)
    g.replace(sorted_index, g.op("Identity", index))
    return offered and g.reshape(best > -np.inf, [-1]), capped


def _keep_class_offsets(g: Builder, flow: Flow, node: gs.Node, offered: Value | None) -> None:
    """torchvision moves the classes apart by the largest coordinate of the boxes that passed the filters."""
    for each in flow.upstream(node.inputs[:1]):
        boxes = each.inputs[0] if each.op == "ReduceMax" and len(each.inputs) == 1 else None
        if boxes is not None and "axes" not in each.attrs and list(boxes.shape or ())[1:] == [4]:
            largest = g.wrap(boxes) if offered is None else g.where(g.unsqueeze(offered, 1), g.wrap(boxes), 0)
            result = each.outputs[0]
            # It has the rank of the labels that it multiplies, so that a batch can lie along the first axis of both.
            user = result
            while not user.shape and user.outputs:
                user = user.outputs[0].outputs[0]
            rank = len(user.shape or [1])
            g.replace(result, g.reshape(g.reduce("Max", g.reshape(largest, [1, -1]), 1), [1] * rank))
            result.shape = None


def compared_with_constant(mask: gs.Tensor) -> tuple[gs.Tensor, float] | None:
    """What a mask requires to be above a constant, and that constant."""
    node = producer(mask)
    while node is not None and node.op in _RESHAPING:
        node = producer(node.inputs[0])
    if node is None or node.op not in ("Greater", "GreaterOrEqual"):
        return None
    limit = constant_value(node.inputs[1])
    return (node.inputs[0], shortest(limit.item())) if limit is not None and limit.size == 1 else None


def find_picks(original: Model, opened: Opened) -> Picks | None:
    """The node's result and scores, or those of the `If` in which torchvision's `batched_nms` has it."""
    nodes = [node for node in all_nodes(original.graph) if node.op == OP]
    if len(nodes) != 1:
        return None
    node, threshold, outer = nodes[0], opened.sites[0].limits.score_threshold, original.tensors()
    if node.outputs[0].name in outer:
        return Picks(
            result=node.outputs[0].name, indices_only=False, scores=node.inputs[1].name, score_threshold=threshold
        )
    scores = _through(node.inputs[1], ("Cast", "Unsqueeze"), outer)
    for holder in original.graph.nodes:
        gives_indices = any(
            len(branch.outputs) == 1
            and _through(branch.outputs[0], ("Gather", "Identity", "Squeeze"), {}) is node.outputs[0]
            for branch in subgraphs(holder)
        )
        if gives_indices and scores.name in outer:
            return Picks(
                result=holder.outputs[0].name, indices_only=True, scores=scores.name, score_threshold=threshold
            )
    return None


def _through(tensor: gs.Tensor, ops: tuple[str, ...], until: dict[str, gs.Tensor]) -> gs.Tensor:
    while tensor.name not in until and (node := producer(tensor)) is not None and node.op in ops:
        tensor = node.inputs[0]
    return tensor

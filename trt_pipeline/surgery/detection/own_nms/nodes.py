"""Finding each `NonMaxSuppression`, in a copy of the model in which nothing else has a size that depends on values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model, all_nodes, subgraphs
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.records.own_nms import Picks
from trt_pipeline.surgery.detection.own_nms.filters import open_filters
from trt_pipeline.surgery.recipe_text import shortest
from trt_pipeline.surgery.simplification import simplify

OP = "NonMaxSuppression"
SCOPE = "replace_nms"


@dataclass(frozen=True)
class NmsOperands:
    """A node's constant operands. `None` is no limit."""

    per_class: int
    iou_threshold: float
    score_threshold: float | None


@dataclass(frozen=True)
class NmsNode:
    node: gs.Node
    limits: NmsOperands
    #: Which of the node's boxes passed the filters before it, and which of its results pass each one after it.
    offered: gs.Tensor | None
    accepted: Sequence[gs.Tensor]


@dataclass(frozen=True)
class Opened:
    """A copy of a model in which only the `NonMaxSuppression` nodes give results of no fixed size."""

    model: Model
    nms_nodes: Sequence[NmsNode]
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

    filters, changed = open_filters(Builder(model, SCOPE), flow, nodes)
    outputs = [tensor.name for tensor in model.graph.outputs if tensor.name in changed]
    masks = [*filters.masks, *(mask for mask in filters.offered if mask is not None)]
    model.graph.outputs += {mask.name: mask for mask in masks}.values()
    fold(model)
    nms_nodes = [
        NmsNode(node, _limits(node), offered, accepted)
        for node, offered, accepted in zip(nodes, filters.offered, filters.accepted, strict=True)
    ]
    notes = [
        f'"{name}" sorts only the best {MAX_TOP_K} rows, which is all that TensorRT can'
        for name, count in ((name, constant_value(sort.inputs[1])) for name, sort in filters.sorts.items())
        if count is None or count.item() == MAX_TOP_K
    ]
    return Opened(model, nms_nodes, outputs, filters.masks, notes)


def fold(model: Model, keep: Sequence[gs.Tensor] = ()) -> None:
    """Fold the sizes that have become fixed. `keep` has tensors that nothing reads yet."""
    outputs = list(model.graph.outputs)
    model.graph.outputs = [*outputs, *keep]
    model.tidy()
    simplify(model)
    model.graph.outputs = outputs


def _enter_branches(model: Model) -> None:
    """torchvision's `batched_nms` has an `If` that skips the node when there are no boxes."""
    for node in model.graph.nodes:
        holds = [any(inner.op == OP for inner in all_nodes(branch)) for branch in subgraphs(node)]
        if node.op == "If" and sum(holds) == 1:
            taken = subgraphs(node)[holds.index(True)] is node.attrs["then_branch"]
            node.inputs[0] = gs.Constant(model.fresh_name(f"{SCOPE}/taken"), np.array(taken))
    fold(model)


def _limits(node: gs.Node) -> NmsOperands:
    given: list[Any] = [None] * 3
    for position, tensor in enumerate(node.inputs[2:]):
        if (values := constant_value(tensor) if tensor.name else np.empty(0)) is None:
            raise InputError(f'"{node.name}" reads a limit from "{tensor.name}", which must be a constant.')
        given[position] = values.item() if values.size else None
    per_class, iou, score = given
    if not per_class or per_class < 0:
        raise InputError(f'"{node.name}" has a max_output_boxes_per_class of 0, so it never keeps a box.')
    return NmsOperands(per_class, shortest(iou or 0), None if score is None or score == -np.inf else shortest(score))


def find_picks(original: Model, opened: Opened) -> Picks | None:
    """The node's result and scores, or those of the `If` in which torchvision's `batched_nms` has it."""
    nodes = [node for node in all_nodes(original.graph) if node.op == OP]
    if len(nodes) != 1:
        return None
    node, threshold, outer = nodes[0], opened.nms_nodes[0].limits.score_threshold, original.tensors()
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

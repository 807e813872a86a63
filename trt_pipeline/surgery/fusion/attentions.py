"""Finding softmax(QK)V, whatever lies between the softmax and the two products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.graph.pattern import Matcher, describe
from trt_pipeline.graph.shape_rules import einsum_labels
from trt_pipeline.records.surgery import Refusal
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.attention_node import from_attention_node
from trt_pipeline.surgery.fusion.block import Attention, Term, View
from trt_pipeline.surgery.fusion.frames import Frame, first_frame, key_axis_before
from trt_pipeline.surgery.fusion.layout import shape_of
from trt_pipeline.surgery.fusion.masks import HIDDEN, uniform_value
from trt_pipeline.surgery.fusion.steps import Path, ScoreStep, path_on, paths_back


def find_attentions(
    model: Model, matcher: Matcher, ops: Sequence[str] = ("Attention", "Softmax")
) -> list[Attention | Refusal]:
    """In graph order. A block goes by the name of its softmax."""
    nodes = [node for node in all_nodes(model.graph) if node.op in ops and not node.domain]
    found: dict[int, Attention | Refusal | None] = {}
    # Reading an Attention node adds nodes, which the walks from the softmaxes must not see.
    for node in sorted(nodes, key=lambda node: node.op == "Attention"):
        try:
            found[id(node)] = (from_attention_node if node.op == "Attention" else _around)(model, matcher, node)
        except Declined as refusal:
            found[id(node)] = Refusal(node=node.name, reason=str(refusal))
    return [block for node in nodes if (block := found[id(node)])]


def _around(model: Model, matcher: Matcher, softmax: gs.Node) -> Attention | None:
    """`None` for a softmax that has nothing to do with attention, such as a classifier's."""

    def is_computed(path: Path) -> bool:
        return path.end is not None and all(matcher.facts.constant(end) is None for end in path.end.inputs)

    after, backs = path_on(matcher, softmax), list(paths_back(matcher, softmax))
    befores = [path for path in backs if path.complete]
    if not (after.complete and is_computed(after)):
        if befores and after.complete and len(shape_of(matcher.facts, softmax.inputs[0])) > 3:
            raise Declined("a learned layer mixes its weights before they meet the values")
        if not any(map(is_computed, befores)):
            return None
        reader = describe(after.end) if after.end else "an output of the graph"
        raise Declined(f"its weights go to {reader}, not to a product with computed values")
    if not befores:
        barrier = next((describe(path.end) for path in backs if path.end), "an input of the graph")
        raise Declined(f"its scores come from {barrier}, not from a product of queries and keys")
    refusals = []
    for before in sorted(befores, key=lambda path: (not is_computed(path), len(path.steps))):
        try:
            return _block(matcher, before, softmax, after, model.opset)
        except Declined as refusal:
            refusals.append(refusal)
    raise refusals[0]


@dataclass
class _Scores:
    """What the steps so far have done to the product."""

    frame: Frame
    scale: float = 1.0
    gains: list[tuple[View, bool]] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    guarded: bool = False
    shifted: bool = False
    softcap: float = 0.0


def _block(matcher: Matcher, before: Path, softmax: gs.Node, after: Path, opset: int) -> Attention:
    facts, first, second = matcher.facts, before.end, after.end
    assert first is not None and second is not None
    rank = len(shape_of(facts, softmax.inputs[0]))
    axis = softmax.attrs.get("axis", -1 if opset >= 13 else 1) % rank
    if opset < 13 and axis != rank - 1:
        raise Declined("its softmax spans several axes")
    query, key, frame = first_frame(facts, first, key_axis_before(facts, before.steps, axis))
    if facts.constant(key.tensor) is not None:
        raise Declined(f'its keys "{key.tensor.name}" are a layer\'s weights')

    state = _Scores(frame)
    for step in before.steps:
        _before_softmax(matcher, state, step, frame)
    for step in after.steps:
        _after_softmax(matcher, state, step)
    weights = after.steps[-1].result if after.steps else softmax.outputs[0]
    value, result_perm = _values(matcher, second, weights, state.frame)
    if state.frame.rows[-1] != frame.rows[-1]:
        raise Declined("its two products do not group the queries alike")

    stages = [node for step in before.steps for node in reversed(step.match.nodes)]
    stages += [softmax, *(node for step in after.steps for node in reversed(step.match.nodes)), second]
    nodes = _carrying_scores(matcher, first, stages)
    if problem := matcher.obstacle(nodes, second.outputs[0]):
        raise Declined(problem)
    made = {id(node) for node in nodes}
    for view in (value, *(term.operand for term in state.terms), *(gain for gain, _ in state.gains)):
        if view and any(id(node) in made for node in view.tensor.inputs):
            raise Declined(f'its inner tensor "{view.tensor.name}" is also one of its operands')
    return Attention(
        anchor=softmax,
        nodes=nodes,
        result=second.outputs[0],
        sources=(query.tensor, key.tensor),
        query=query,
        key=key,
        rows=frame.rows,
        value=value,
        result_rows=state.frame.rows,
        result_perm=result_perm,
        scale=state.scale,
        gains=tuple(state.gains),
        terms=tuple(state.terms),
        guarded=state.guarded,
        softcap=state.softcap,
    )


def _carrying_scores(matcher: Matcher, product: gs.Node, stages: Sequence[gs.Node]) -> tuple[gs.Node, ...]:
    """The block's own nodes. A step may also have matched some that prepare a mask, which others can share."""
    nodes = {id(product): product}
    for stage in stages:
        for source, between in map(matcher.upstream, stage.inputs):
            if any(id(node) in nodes for node in source.inputs):
                nodes.update((id(node), node) for node in (*between, stage))
    return tuple(nodes.values())


def _before_softmax(matcher: Matcher, state: _Scores, step: ScoreStep, start: Frame) -> None:
    facts, node = matcher.facts, describe(step.match.nodes[0])
    frame = state.frame = state.frame.after(facts, step)
    if step.kind in ("multiply", "divide"):
        _scale(matcher, state, step, start)
    elif step.kind in ("add", "subtract"):
        operand = frame.view(facts, step.match["other"])
        state.terms.append(Term("add", 1.0 if step.kind == "add" else -1.0, operand, frame.rows))
    elif step.kind in ("hide", "show"):
        if (fill := uniform_value(matcher, step.match["fill"])) is None:
            raise Declined(f"{node} replaces scores with a tensor, not with one constant")
        state.terms.append(_select(matcher, frame, step, fill))
    elif step.kind == "floor":
        state.terms.append(Term("floor", facts.scalar(step.match["other"]) or 0.0))
    elif step.kind == "shift":
        largest = next(inner for inner in step.match.nodes if inner.op == "ReduceMax")
        if not frame.is_same_for_all_keys(facts, largest.outputs[0]):
            raise Declined(f"{node} subtracts a maximum that is not taken over the keys")
        state.shifted = True
    elif step.kind == "cap":
        if state.terms or state.shifted or state.softcap:
            raise Declined(f"{node} caps scores that were already masked, shifted or capped")
        state.softcap = 1.0
    elif step.kind == "guard":
        raise Declined(f"{node} replaces NaN among the scores")


def _scaled(term: Term, factor: float, dtype: np.dtype | None) -> Term:
    """A fill that is scaled past the type's range becomes infinite, which changes what a fully masked row gives."""
    number = term.number * factor
    with np.errstate(over="ignore"):
        rounded = float(np.array(number).astype(np.float32 if dtype is None else dtype))
    return replace(term, number=rounded if term.kind != "add" and math.isinf(rounded) else number)


def _scale(matcher: Matcher, state: _Scores, step: ScoreStep, start: Frame) -> None:
    other, divides, node = step.match["other"], step.kind == "divide", describe(step.match.nodes[0])
    number = uniform_value(matcher, other)
    if number is not None and 0 < number < math.inf:
        factor = 1 / number if divides else number
        state.scale *= factor
        state.softcap *= factor
        dtype = matcher.facts[other].dtype
        state.terms = [_scaled(term, factor, dtype) for term in state.terms]
    elif not state.frame.is_same_for_all_keys(matcher.facts, other):
        raise Declined(f'{node} scales the scores by "{other.name}", which differs from key to key')
    elif state.terms or state.softcap or state.frame.rows != start.rows:
        raise Declined(f'{node} scales the scores by "{other.name}" after they were masked, capped or regrouped')
    else:
        state.gains.append((state.frame.view(matcher.facts, other), divides))


def _after_softmax(matcher: Matcher, state: _Scores, step: ScoreStep) -> None:
    frame = state.frame = state.frame.after(matcher.facts, step)
    node = describe(step.match.nodes[0])
    if step.kind == "multiply" and uniform_value(matcher, step.match["other"]) != 1:
        raise Declined(f'{node} scales the weights by "{step.match["other"].name}" after the softmax')
    if step.kind in ("hide", "show"):
        # Zeroing the weights that a mask hid changes only those rows in which it hid them all.
        last = state.terms[-1] if state.terms else None
        zeroes = uniform_value(matcher, step.match["fill"]) == 0
        if not (last and zeroes and last.number <= HIDDEN and _same_mask(last, _select(matcher, frame, step, 0))):
            raise Declined(f"{node} replaces weights that no mask hid before the softmax")
        state.terms[-1] = replace(last, number=-math.inf)
    state.guarded |= step.kind in ("guard", "hide", "show")


def _select(matcher: Matcher, frame: Frame, step: ScoreStep, fill: float) -> Term:
    mask = step.match["mask"]
    if matcher.facts[mask].dtype != bool:
        raise Declined(f'its mask "{mask.name}" is not boolean')
    return Term("hide" if step.kind == "hide" else "show", fill, frame.view(matcher.facts, mask), frame.rows)


def _same_mask(one: Term, other: Term) -> bool:
    return replace(one, number=0) == replace(other, number=0)


def _values(matcher: Matcher, node: gs.Node, weights: gs.Tensor, frame: Frame) -> tuple[View, tuple[int, ...]]:
    """V as `[..., Lk, Dv]`, and the permutation from `[*rows, Dv]` to the product's own order."""
    side = int(matcher.upstream(node.inputs[0])[0] is not weights)
    value = node.inputs[1 - side]
    labels = einsum_labels(node, [len(shape_of(matcher.facts, end)) for end in node.inputs]) or ["", "", ""]
    own, theirs, result = labels[side], labels[1 - side], labels[2]
    *lead, query, key = frame.pick(own) or ["?", "?"]
    width = [label for label in theirs if label not in own]
    wanted: Sequence[str] = [*lead, query, *width]
    if len(width) != 1 or key not in theirs or query in theirs or sorted(wanted) != sorted(result):
        raise Declined(f"{describe(node)} is not a sum of values over the keys")
    view = View(value, tuple(theirs.index(label) if label in theirs else None for label in (*lead, key, *width)))
    shape = shape_of(matcher.facts, value)
    if any(
        row == 1 and axis is not None and shape[axis] != 1
        for row, axis in zip(frame.rows[:-1], view.axes, strict=False)
    ):
        raise Declined("one set of weights is applied to several sets of values")
    return view, tuple(wanted.index(label) for label in result)

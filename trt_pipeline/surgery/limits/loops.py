"""Loops whose state changes its shape, and those that stack a result for each round and may stop early.

TensorRT sizes a stacked result by the trip count alone, so it builds the latter without a word and gives too many rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import constant_value, operand, producer
from trt_pipeline.graph.model import Model, all_graphs, dependencies
from trt_pipeline.graph.synthetic import TRIAL_SIZES, at_trial_size
from trt_pipeline.graph.walk import reachable, skip_back
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.surgery.limits.limit import Check, Limit, Target

_PROBLEM = "this Loop can stop before its trip count, and TensorRT would stack a row for every round up to that count."
_ADVICE = "Export it with a fixed number of rounds and a mask, or run the loop outside the engine."


def _stops_early(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op != "Loop" or not may_stack_fewer(node, target.model):
        return
    if decided_by(node, target.model) == "values":
        yield Limit(f"{_PROBLEM} When it stops depends on the values of the inputs.", _ADVICE, rewritable=False)
    elif any(rounds != limit for rounds, limit in trial_rounds(node, target.model)):
        yield Limit(_PROBLEM, _ADVICE)


def _changes_shape(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op == "Loop" and has_growing_state(node, target.facts):
        advice = "Export it with a state of fixed size, or run the loop outside the engine."
        yield Limit("the state of this Loop grows in each round, and TensorRT needs it to keep its shape.", advice)


def has_growing_state(loop: gs.Node, facts: Facts) -> bool:
    body = loop.attrs["body"]
    for first, taken, given in zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False):
        writer = producer(skip_back(given, ("Identity",)))
        if writer and writer.op == "Concat" and any(skip_back(one, ("Identity",)) is taken for one in writer.inputs):
            return len(writer.inputs) > 1
        sizes = zip(facts[first].shape or (), facts[given].shape or (), strict=False)
        if any(isinstance(before, int) and isinstance(after, int) and before != after for before, after in sizes):
            return True
    return False


def may_stack_fewer(loop: gs.Node, model: Model) -> bool:
    return bool(_stacked(loop, model)) and not never_stops(loop)


def decided_by(loop: gs.Node, model: Model) -> Literal["values", "shapes", "constants"]:
    """What of the model's inputs the loop's conditions and trip count depend on."""
    body, facts = loop.attrs["body"], Facts(model)
    # A value that the body takes is the loop's operand at first, and then the body's own result.
    carried = {
        each.name: (first, later)
        for each, first, later in zip(body.inputs[1:], loop.inputs[1:], body.outputs, strict=False)
    }

    def varies(tensor: gs.Tensor) -> bool:
        known = constant_value(tensor) is not None or (
            tensor.name not in carried and facts.constant(tensor) is not None
        )
        return not known and tensor.name not in ("", body.inputs[0].name)

    def sources(tensor: gs.Tensor) -> Iterator[gs.Tensor]:
        operands = [each for node in tensor.inputs if node.op not in ("Shape", "Size") for each in dependencies(node)]
        return filter(varies, carried.get(tensor.name, operands))

    conditions = filter(varies, [loop.inputs[1], body.outputs[0]])
    writers = [producer(tensor) for tensor in reachable(conditions, sources) if tensor.name not in carried]
    if any(node is None for node in writers):
        return "values"
    reads_shapes = any(node is not None and node.op in ("Shape", "Size") for node in writers)
    varying_limit = (limit := operand(loop, 0)) is not None and facts.constant(limit) is None
    return "shapes" if reads_shapes or varying_limit else "constants"


def trial_rounds(loop: gs.Node, model: Model) -> Iterator[tuple[int, int | None]]:
    """The rounds that it runs and its trip count, on blank inputs of each trial size that the model takes."""
    if not any(node is loop for node in model.graph.nodes):
        return
    names = [_stacked(loop, model)[0].name, *([limit.name] if (limit := operand(loop, 0)) else [])]
    for sizes in TRIAL_SIZES:
        fixed = at_trial_size(model, sizes)
        blanks = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in fixed.graph.inputs}
        known = constant_value(limit) if limit else None
        try:
            rows, *computed = Session(fixed, names if known is None else names[:1], threads=1).run(blanks).values()
        except OracleError:  # then only the comparison of shapes after the build can tell
            continue
        count = computed[0] if computed else known
        yield len(rows), None if count is None else int(count.item())


def _stacked(loop: gs.Node, model: Model) -> list[gs.Tensor]:
    """The stacked results that something reads."""
    given = {tensor.name for graph in all_graphs(model.graph) for tensor in graph.outputs}
    return [tensor for tensor in loop.outputs[len(loop.inputs) - 2 :] if tensor.outputs or tensor.name in given]


def never_stops(loop: gs.Node) -> bool:
    body, first = loop.attrs["body"], operand(loop, 1)

    def is_true(tensor: gs.Tensor) -> bool:
        tensor = skip_back(tensor, ("Cast", "Identity"))
        return tensor is body.inputs[1] or bool(np.all(constant_value(tensor)))

    return (first is None or is_true(first)) and is_true(body.outputs[0])


CHECKS: tuple[Check, ...] = (_stops_early, _changes_shape)

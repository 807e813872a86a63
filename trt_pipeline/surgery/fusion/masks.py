"""What can be proved about a mask from the nodes that make it, whatever the lengths turn out to be."""

from __future__ import annotations

import math

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.pattern import Matcher
from trt_pipeline.graph.small_values import ELEMENTWISE, MAX_ELEMENTS, RESHAPES, fill_value
from trt_pipeline.shapes import Array

#: A score this low gets no weight in FP32 beside any ordinary one. Older models mask with exactly this.
HIDDEN = -1e4
#: How far back to look. Masks are a few nodes deep, and the limit keeps the work linear.
_DEPTH = 10
_MOVES = (*RESHAPES, "Cast", "CastLike", "Expand")
_PICKS = (*_MOVES, "Gather", "GatherElements", "GatherND", "Slice", "Tile", "Transpose")


def uniform_value(matcher: Matcher, tensor: gs.Tensor) -> float | None:
    """The one number that fills the tensor, if one does."""
    pair = triangle(matcher.facts, tensor)
    return float(pair[0]) if pair is not None and pair[0] == pair[1] else None


def triangle(facts: Facts, tensor: gs.Tensor, depth: int = _DEPTH) -> Array | None:
    """If the last two axes hold one value up to the diagonal and one beyond it, those two values."""
    values, node = facts.constant(tensor), producer(tensor)
    if values is not None:
        return _constant_triangle(values)
    if node is None or node.domain or not depth or facts[tensor].dtype is None:
        return None
    if node.op == "ConstantOfShape":
        return np.repeat(fill_value(node), 2)
    if node.op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        # Index 0 against itself stands for the diagonal, and a key further on for the rest.
        roles = {-1: np.array([0, 0, 1]), -2: np.array([1, 0, 0])}
        axes = [_counted_axis(facts, operand) for operand in node.inputs]
        if set(axes) != set(roles):
            return None
        below, on, above = ELEMENTWISE[node.op](*(roles[axis] for axis in axes if axis))
        return np.array([on, above]) if below == on else None
    if node.op not in (*ELEMENTWISE, *_MOVES, "Slice", "Trilu"):
        return None
    pairs = []
    for operand in node.inputs if node.op in ELEMENTWISE else node.inputs[:1]:
        pair = triangle(facts, operand, depth - 1)
        if pair is None or (pair[0] != pair[1] and not _keeps_diagonal(facts, node, operand)):
            return None
        pairs.append(pair)
    if node.op == "Trilu":
        offset = facts.scalar(node.inputs[1]) if len(node.inputs) > 1 and node.inputs[1].name else 0
        upper = node.attrs.get("upper", 1)
        return np.where([not upper, upper], pairs[0], np.zeros_like(pairs[0])) if offset == upper else None
    with np.errstate(all="ignore"):
        result: Array = ELEMENTWISE[node.op](*pairs) if node.op in ELEMENTWISE else pairs[0]
        return result.astype(facts[tensor].dtype)


def lowest_value(facts: Facts, tensor: gs.Tensor, depth: int = _DEPTH) -> float:
    """A lower bound on the tensor. Whatever a layer computes counts as zero, since it is no mask."""
    values, node = facts.constant(tensor), producer(tensor)
    if values is not None:
        return float(values.min(initial=0))
    if facts[tensor].dtype is not None and facts[tensor].dtype.kind in "biu":
        return 0.0
    if node is None or node.domain or not depth:
        return -math.inf
    if node.op == "ConstantOfShape":
        return min(float(fill_value(node)), 0.0)
    if node.op in ("Conv", "Einsum", "Gemm", "MatMul", "Sigmoid", "Tanh"):
        return 0.0
    if node.op in (*_PICKS, "Trilu"):
        return lowest_value(facts, node.inputs[0], depth - 1)
    if node.op in ("Add", "Concat", "Pad", "Where"):
        bounds = [lowest_value(facts, operand, depth - 1) for operand in node.inputs if operand.name]
        return sum(bounds) if node.op == "Add" else min(bounds)
    factor = facts.scalar(node.inputs[-1]) if node.op in ("Div", "Mul") else None
    if factor is not None and factor > 0:
        return lowest_value(facts, node.inputs[0], depth - 1) * (factor if node.op == "Mul" else 1 / factor)
    return -math.inf


def _constant_triangle(values: Array) -> Array | None:
    if not values.size:
        return None
    grid = np.atleast_2d(values)
    pair = np.array([grid.flat[0], grid.flat[grid.shape[-1] - 1]])
    # A glance at one row spares most large constants the full comparison.
    if grid.size > MAX_ELEMENTS and (grid.flat[1 : grid.shape[-1]] != pair[1]).any():
        return None
    return pair if (grid == np.where(np.tri(grid.shape[-2], grid.shape[-1], dtype=np.bool_), *pair)).all() else None


def _keeps_diagonal(facts: Facts, node: gs.Node, operand: gs.Tensor) -> bool:
    if node.op == "Slice" and len(node.inputs) > 2:
        steps = facts[node.inputs[4]].items if len(node.inputs) > 4 and node.inputs[4].name else [1]
        return set(facts[node.inputs[1]].items or ()) == {0} and set(steps or ()) == {1}
    before, after = facts[operand].shape, facts[node.outputs[0]].shape
    return before is not None and after is not None and len(before) > 1 and before[-2:] == after[-2:]


def _counted_axis(facts: Facts, tensor: gs.Tensor) -> int | None:
    """The axis, from the end, along which the tensor counts 0, 1, 2 and so on, if it has only that one."""
    shape = facts[tensor].shape or ()
    wide = [axis for axis, dim in enumerate(shape, -len(shape)) if dim != 1]
    return wide[0] if len(wide) == 1 and _counts(facts, tensor, _DEPTH) else None


def _counts(facts: Facts, tensor: gs.Tensor, depth: int) -> bool:
    values, node = facts.constant(tensor), producer(tensor)
    if values is not None:
        return bool((values.ravel() == np.arange(values.size)).all())
    if node is None or not depth:
        return False
    if node.op == "Range":
        return facts.scalar(node.inputs[0]) == 0 and facts.scalar(node.inputs[2]) == 1
    exact = node.op == "Cast" and facts[tensor].dtype in (np.int32, np.int64)
    same = exact or node.op in RESHAPES or (node.op == "Add" and facts.scalar(node.inputs[1]) == 0)
    return same and _counts(facts, node.inputs[0], depth - 1)

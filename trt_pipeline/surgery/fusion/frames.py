"""Keeping track of the scores' axes through the reshapes and transposes between the two products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.pattern import describe
from trt_pipeline.graph.shape_rules import einsum_labels
from trt_pipeline.graph.sizes import Dim, Dims, Size, broadcast, padded, product, ratio
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.block import View
from trt_pipeline.surgery.fusion.layout import shape_of
from trt_pipeline.surgery.fusion.steps import ScoreStep


@dataclass(frozen=True)
class Frame:
    """How one tensor holds the scores."""

    #: The sizes of its axes other than the keys', with the queries' last.
    rows: Dims
    keys: Dim
    #: Where each of `[*rows, keys]` is in the tensor. Any axis that is not listed has size 1.
    axes: tuple[int, ...]
    rank: int

    def pick(self, labels: str) -> list[str] | None:
        return [labels[axis] for axis in self.axes] if len(labels) == len(self.axes) == len(set(labels)) else None

    def view(self, facts: Facts, operand: gs.Tensor) -> View:
        """A tensor that is broadcast against this one, in the order `[*rows, keys]`."""
        missing = self.rank - len(shape_of(facts, operand))
        return View(operand, tuple(axis - missing if axis >= missing else None for axis in self.axes))

    def is_same_for_all_keys(self, facts: Facts, operand: gs.Tensor) -> bool:
        return padded(shape_of(facts, operand), self.rank)[self.axes[-1]] == 1

    def after(self, facts: Facts, step: ScoreStep) -> Frame:
        node, shape = step.match.nodes[0], shape_of(facts, step.result)
        if step.kind == "transpose":
            perm = _perm(node, self.rank)
            return Frame(self.rows, self.keys, tuple(map(perm.index, self.axes)), self.rank)
        if step.kind == "reshape":
            return self._reshaped(node, shape_of(facts, step.source), shape)
        grown = len(shape) - self.rank
        frame = Frame(
            (1,) * grown + self.rows, self.keys, (*range(grown), *(axis + grown for axis in self.axes)), len(shape)
        )
        held = dict(zip(frame.axes, (*frame.rows, frame.keys), strict=True))
        if any(dim != 1 and held.get(axis, 1) == 1 for axis, dim in enumerate(shape)):
            raise Declined(f"{describe(node)} broadcasts the scores to a larger shape")
        return frame

    def _reshaped(self, node: gs.Node, before: Dims, after: Dims) -> Frame:
        wide = [axis for axis in self.axes if before[axis] != 1]
        key = _last_wide_axis(after, self.keys)
        if wide != sorted(wide) or after[key] not in (self.keys, before[self.axes[-1]]):
            raise Declined(f"{describe(node)} is not known to keep each query's scores together")
        rows = list(after[:key]) or [1]
        # Sizes that passed through a mask may have lost their names, but the number of rows cannot change.
        strange = [axis for axis, dim in enumerate(rows) if isinstance(dim, Size) and dim not in self.rows]
        if len(strange) == 1:
            rest = product(rows[: strange[0]] + rows[strange[0] + 1 :])
            rows[strange[0]] = ratio(product(self.rows), rest) or rows[strange[0]]
        kept = list(range(key))
        while len(kept) > 1 and rows[kept[-1]] == 1 != self.rows[-1]:
            kept.pop()
        if not kept:
            raise Declined(f"{describe(node)} leaves the scores no axis for the queries")
        return Frame(tuple(rows[axis] for axis in kept), self.keys, (*kept, key), len(after))


def key_axis_before(facts: Facts, steps: Sequence[ScoreStep], axis: int) -> int:
    """Which axis of the product becomes the softmax's. `Frame.after` then checks each step on the way."""
    for step in reversed(steps):
        before, after = shape_of(facts, step.source), shape_of(facts, step.result)
        if step.kind == "transpose":
            axis = _perm(step.match.nodes[0], len(after))[axis]
        elif step.kind != "reshape":
            axis -= len(after) - len(before)
        elif axis == _last_wide_axis(after, after[axis]):
            axis = _last_wide_axis(before, after[axis])
        else:
            axis = -1
        if axis < 0:
            raise Declined("its softmax is not over the keys")
    return axis


def first_frame(facts: Facts, node: gs.Node, key_axis: int) -> tuple[View, View, Frame]:
    """Q and K as `[..., L, D]`, and the frame of their product. K is whichever operand has the keys' axis."""
    shapes = [shape_of(facts, operand) for operand in node.inputs]
    *terms, result = einsum_labels(node, list(map(len, shapes))) or ["", "", ""]
    key = result[key_axis : key_axis + 1]
    side = int(key in terms[1])
    keys, queries = terms[side], terms[1 - side]
    summed = set(queries + keys) - set(result)
    free = [label for label in result if label not in keys]
    distinct = all(len(set(term)) == len(term) for term in terms)
    if not (distinct and free and len(summed) == 1 and summed <= set(queries) & set(keys)) or key in queries:
        raise Declined(f"{describe(node)} is not a product of queries with the keys that the softmax runs over")
    lead = [label for label in result if label not in (free[-1], key)]

    def view(side: int, length: str) -> View:
        order = (*lead, length, *summed)
        axes = (terms[side].index(label) if label in terms[side] else None for label in order)
        return View(node.inputs[side], tuple(axes))

    views = view(1 - side, free[-1]), view(side, key)
    query_dims, key_dims = (dims_of(facts, one) for one in views)
    if query_dims[-1] != key_dims[-1] and 1 in (query_dims[-1], key_dims[-1]):
        raise Declined(f"{describe(node)} broadcasts along the axis that it sums over")
    rows = (*broadcast(query_dims[:-2], key_dims[:-2]), query_dims[-2])
    axes = tuple(map(result.index, (*lead, free[-1], key)))
    return *views, Frame(rows, key_dims[-2], axes, len(result))


def dims_of(facts: Facts, view: View) -> Dims:
    shape = shape_of(facts, view.tensor)
    return tuple(1 if axis is None else shape[axis] for axis in view.axes)


def _perm(node: gs.Node, rank: int) -> list[int]:
    return list(node.attrs.get("perm", reversed(range(rank))))


def _last_wide_axis(shape: Dims, keys: Dim) -> int:
    """Where the keys must be in a reshaped tensor: last, but for axes of size 1."""
    wide = [axis for axis, dim in enumerate(shape) if dim != 1]
    return wide[-1] if wide and keys != 1 else len(shape) - 1

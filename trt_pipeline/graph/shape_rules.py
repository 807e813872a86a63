"""The shapes of those operators through which ONNX's inference loses track of dynamic axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import onnx_graphsurgeon as gs

from trt_pipeline.graph import sizes
from trt_pipeline.graph.lookups import shape_window
from trt_pipeline.graph.operators import INT32_MAX
from trt_pipeline.graph.sizes import Dim, Dims
from trt_pipeline.graph.small_values import ELEMENTWISE
from trt_pipeline.shapes import Array


@dataclass(frozen=True, slots=True)
class Fact:
    """What is known of a tensor without running the graph."""

    dtype: Any = None
    shape: Dims | None = None
    value: Array | None = None

    @property
    def items(self) -> list[Dim] | None:
        """The elements of a vector of sizes."""
        return None if self.value is None else list(self.value.ravel().tolist())


#: The shape of a node's first output, from the facts about its inputs.
ShapeRule = Callable[[gs.Node, Sequence[Fact]], Dims | None]


def same_shape(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    return inputs[0].shape


def _broadcast(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    shapes = [fact.shape for fact in inputs if fact.shape is not None]
    return sizes.broadcast(*shapes) if len(shapes) == len(inputs) else None


def _matmul(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    left, right = (fact.shape or () for fact in inputs)
    if min(len(left), len(right)) < 2:
        return None
    return (*sizes.broadcast(left[:-2], right[:-2]), left[-2], right[-1])


def _einsum(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    shapes = [fact.shape for fact in inputs if fact.shape is not None]
    labels = einsum_labels(node, [len(shape) for shape in shapes]) if len(shapes) == len(inputs) else None
    if labels is None:
        return None
    found: dict[str, Dim] = {}
    for term, shape in zip(labels[:-1], shapes, strict=True):
        for label, dim in zip(term, shape, strict=True):
            (found[label],) = sizes.broadcast([found.get(label, 1)], [dim])
    return tuple(found[label] for label in labels[-1])


def einsum_labels(node: gs.Node, ranks: Sequence[int]) -> list[str] | None:
    """One character for each axis of each input of an `Einsum` or a `MatMul`, and then of its output."""
    equation = "...ij,...jk->...ik" if node.op == "MatMul" else node.attrs["equation"].replace(" ", "")
    if "->" not in equation:  # the result then has the letters that occur once, in order
        equation += "->..." + "".join(sorted(each for each in equation if each.isalpha() and equation.count(each) == 1))
    terms = equation.replace("->", ",").split(",")
    if len(terms) != len(ranks) + 1:
        return None
    spares = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=False)]
    if min(spares) < 0:
        return None
    return [
        term.replace("...", "9876543210"[10 - spare :])
        for term, spare in zip(terms, [*spares, max(spares)], strict=True)
    ]


def _reshape(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    source, dims = inputs[0].shape, inputs[1].items
    if dims is None:
        return None
    unknown = [sizes.opaque(node.name, axis) for axis in range(len(dims))]
    if not node.attrs.get("allowzero"):
        copied = [*(source or ()), *unknown[len(source or ()) :]]
        dims = [copied[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    if -1 in dims:
        axis = dims.index(-1)
        rest = sizes.product(dims[:axis] + dims[axis + 1 :])
        dims[axis] = (source is not None and sizes.ratio(sizes.product(source), rest)) or unknown[axis]
    return tuple(dims)


def _flatten(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    shape, axis = inputs[0].shape, node.attrs.get("axis", 1)
    return None if shape is None else (sizes.product(shape[:axis]), sizes.product(shape[axis:]))


def _transpose(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    if (shape := inputs[0].shape) is None:
        return None
    return tuple(shape[axis] for axis in node.attrs["perm"]) if "perm" in node.attrs else shape[::-1]


def _expand(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    shape, dims = inputs[0].shape, inputs[1].items
    return None if shape is None or dims is None else sizes.broadcast(shape, dims)


def _filled(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    return None if (dims := inputs[0].items) is None else tuple(dims)


def _range(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    start, limit, step = (fact.items for fact in inputs)
    return (limit[0],) if start == [0] and step == [1] and limit and not isinstance(limit[0], int | float) else None


def _concat(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    shapes = [fact.shape for fact in inputs if fact.shape]
    if len(shapes) != len(inputs):
        return None
    columns = list(zip(*shapes, strict=True))
    dims = [next((dim for dim in column if isinstance(dim, int)), column[0]) for column in columns]
    dims[node.attrs["axis"]] = reduce(sizes.add, columns[node.attrs["axis"]])
    return tuple(dims)


def _slice(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    if inputs[0].shape is None or len(inputs) < 3:
        return None
    dims = list(inputs[0].shape)
    starts, ends, axes, steps = [*(fact.items for fact in inputs[1:]), None, None][:4]
    given = [bool(tensor.name) for tensor in node.inputs[3:]] + [False, False]
    if starts is None or ends is None or (given[0] and axes is None) or (given[1] and steps is None):
        return None
    for index, axis in enumerate(axes or range(len(starts))):
        if not isinstance(axis, int):
            return None
        dims[axis] = _sliced(dims[axis], starts[index], ends[index], steps[index] if steps else 1)
    return tuple(dims)


def _sliced(dim: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return len(range(dim)[start:end:step])
    if start == 0 and step == 1 and not isinstance(end, int):
        return sizes.at_most(end, dim)
    if start == 0 and step == 1 and isinstance(end, int) and end >= INT32_MAX:
        return dim
    return sizes.opaque("slice", dim, start, end, step)


def _convolution(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    """Only one that keeps the size of every spatial axis."""
    shape, kernel = inputs[0].shape, inputs[1].shape
    if shape is None or kernel is None or set(node.attrs.get("strides", [1])) != {1}:
        return None
    rank = len(kernel) - 2
    pads, dilations = node.attrs.get("pads", [0, 0] * rank), node.attrs.get("dilations", [1] * rank)
    keeps = all(taps == 1 + (pads[i] + pads[rank + i]) / dilations[i] for i, taps in enumerate(kernel[2:]))
    return (shape[0], kernel[0], *shape[2:]) if keeps else None


def _shape(node: gs.Node, inputs: Sequence[Fact]) -> Dims | None:
    shape = inputs[0].shape
    return None if shape is None else (len(shape[shape_window(node)]),)


SHAPE_RULES: dict[str, ShapeRule] = {
    **dict.fromkeys(ELEMENTWISE, _broadcast),
    **dict.fromkeys(["Cast", "CastLike", "Erf", "Identity", "Relu", "Sigmoid", "Softmax", "Tanh"], same_shape),
    "Concat": _concat,
    "ConstantOfShape": _filled,
    "Conv": _convolution,
    "Einsum": _einsum,
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Transpose": _transpose,
}

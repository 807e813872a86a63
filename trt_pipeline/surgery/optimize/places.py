"""Which operators work row by row, and where in its inputs each finds the rows of its output.

A row is one index along some axis: a token, a channel, or one of Q, K and V.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from trt_pipeline.graph import sizes
from trt_pipeline.graph.operators import POINTWISE, REDUCE_OPS
from trt_pipeline.graph.sizes import Dim, Size
from trt_pipeline.graph.small_values import RESHAPES
from trt_pipeline.ops import DOMAIN
from trt_pipeline.surgery.optimize.rule import Survey

_NORMS = ("FusedLayerNorm", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")


@dataclass(frozen=True)
class RowPlace:
    """Where a tensor has the rows. A reshape may have merged their axis with its neighbours."""

    axis: int
    #: How many rows there are.
    length: Dim
    #: How many steps along the axis one row takes.
    step: Dim = 1
    #: Whether only the first or the last row is wanted, which is also found in an operand that is broadcast.
    at_an_end: bool = False


#: For each input of a node. `None` is for one that every row needs whole.
Places = list[RowPlace | None]


class Mixes(Exception):
    """The node mixes the rows, or might."""


def input_places(survey: Survey, node: gs.Node, place: RowPlace) -> Places | None:
    """`None` unless the node computes each row at `place` from the same row of its inputs."""
    rule = _RULES.get(node.op) if node.domain in (None, "", DOMAIN) else None
    if rule is None or sum(bool(tensor.name) for tensor in node.outputs) != 1:
        return None
    try:
        places = rule(survey, node, place)
    except Mixes:
        return None
    return [*places, *[None] * len(node.inputs)][: len(node.inputs)]


def _rank(survey: Survey, tensor: gs.Tensor) -> int:
    if (shape := survey.facts[tensor].shape) is None:
        raise Mixes
    return len(shape)


def _broadcast(survey: Survey, node: gs.Node, operand: gs.Tensor, place: RowPlace) -> RowPlace | None:
    result = survey.shape(node.outputs[0])
    axis = place.axis - len(result) + _rank(survey, operand) if operand.name else -1
    if axis < 0 or (size := survey.shape(operand)[axis]) == 1:
        return None
    if size == result[place.axis]:
        return replace(place, axis=axis)
    # Sizes that are not proved equal may be 1 when the engine runs.
    if place.at_an_end and place.length == result[place.axis]:
        return replace(place, axis=axis, length=size)
    raise Mixes


def _pointwise(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    return [_broadcast(survey, node, operand, place) for operand in node.inputs]


def _batch_norm(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    if node.attrs.get("training_mode"):
        raise Mixes
    return [place, *[replace(place, axis=0) if place.axis == 1 else None] * 4]


def _norm(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    if place.axis >= node.attrs.get("axis", -1) % _rank(survey, node.outputs[0]):
        raise Mixes
    return _pointwise(survey, node, place)


def _softmax(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    spans_the_rest = survey.model.opset < 13
    axis = node.attrs.get("axis", 1 if spans_the_rest else -1) % _rank(survey, node.outputs[0])
    if place.axis == axis or (spans_the_rest and place.axis > axis):
        raise Mixes
    return [place]


def _reduction(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    rank = _rank(survey, node.inputs[0])
    reduced = {axis % rank for axis in survey.facts.axes(node) or range(rank)}
    kept = [axis for axis in range(rank) if node.attrs.get("keepdims", 1) or axis not in reduced]
    if place.axis >= len(kept) or kept[place.axis] in reduced:
        raise Mixes
    return [replace(place, axis=kept[place.axis])]


def _matmul(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    left, right = (_rank(survey, operand) for operand in node.inputs)
    if min(left, right) < 2:
        raise Mixes
    from_end = place.axis - max(left, right)
    if from_end == -1:
        return [None, replace(place, axis=right - 1)]
    return [replace(place, axis=left - 2), None] if from_end == -2 else _pointwise(survey, node, place)


def _gemm(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    bias = [_broadcast(survey, node, operand, place) for operand in node.inputs[2:]]
    if place.axis == 0:
        return [replace(place, axis=node.attrs.get("transA", 0)), None, *bias]
    return [None, replace(place, axis=1 - node.attrs.get("transB", 0)), *bias]


def _convolution(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    if place.axis != 1 or node.attrs.get("group", 1) != 1:
        raise Mixes
    return [None, replace(place, axis=0), replace(place, axis=0) if node.inputs[-1].name else None]


def _attention(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    """A causal mask, a window and a cache all depend on where a query stands."""
    positional = len(node.inputs) > 4 or any(
        node.attrs[key] for key in node.attrs if "causal" in key or "window" in key
    )
    if positional or place.axis != _rank(survey, node.outputs[0]) - 2:
        raise Mixes
    return [place, None, None, *(_broadcast(survey, node, mask, place) for mask in node.inputs[3:])]


def _transpose(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    order = node.attrs.get("perm") or range(_rank(survey, node.outputs[0]))[::-1]
    return [replace(place, axis=order[place.axis])]


def _reshape(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    """The rows must lie within one axis of the input too. They are as far apart in memory there."""
    before, after = survey.shape(node.inputs[0]), survey.shape(node.outputs[0])
    stride = sizes.product([place.step, *after[place.axis + 1 :]])
    leading = sizes.product(after[: place.axis])
    for axis, size in enumerate(before):
        in_place = size == place.length == after[place.axis] and sizes.product(before[:axis]) == leading
        step = 1 if in_place else _whole_ratio(stride, sizes.product(before[axis + 1 :]))
        if step and _whole_ratio(size, sizes.product([step, place.length])):
            return [replace(place, axis=axis, step=step)]
    raise Mixes


def _whole_ratio(total: Dim, part: Dim) -> Dim | None:
    ratio = sizes.ratio(total, part)
    return None if isinstance(ratio, Size) and ratio.factor.denominator != 1 else ratio


def _concat(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    if place.axis == node.attrs["axis"] % _rank(survey, node.outputs[0]):
        raise Mixes
    return [place] * len(node.inputs)


def _slice(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    axes = survey.facts.constant(node.inputs[3]) if len(node.inputs) > 3 else None
    if axes is None or place.axis in axes % _rank(survey, node.outputs[0]):
        raise Mixes
    return [place]


def _pad(survey: Survey, node: gs.Node, place: RowPlace) -> Places:
    """Only one that adds nothing, as Swin has for images that fill its windows."""
    pads = survey.weight(node.inputs[1])
    if pads is None or pads.any():
        raise Mixes
    return [place]


_RULES: dict[str, Callable[[Survey, gs.Node, RowPlace], Places]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(POINTWISE, _pointwise),
    **dict.fromkeys(_NORMS, _norm),
    **dict.fromkeys(REDUCE_OPS, _reduction),
    **dict.fromkeys(["LogSoftmax", "Softmax"], _softmax),
    **dict.fromkeys(["Attention", "FusedAttention"], _attention),
    "BatchNormalization": _batch_norm,
    "Concat": _concat,
    "Conv": _convolution,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Pad": _pad,
    "Slice": _slice,
    "Transpose": _transpose,
}

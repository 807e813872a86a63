"""Q, K and V as `[B,H,L,D]`, from however the block held them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.lookups import producer
from trt_pipeline.graph.pattern import Matcher, op, scalar, tensor
from trt_pipeline.graph.sizes import Dims, product
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.bias import arranged
from trt_pipeline.surgery.fusion.block import Attention, View
from trt_pipeline.surgery.fusion.layout import Layout, shape_of
from trt_pipeline.surgery.fusion.rewriting import working_type

x = tensor("x")
_SCALED = x * scalar("factor") | x / scalar("divisor")
#: How PyTorch's dynamo exporter swaps the last two axes of K.
_SWAPPED = op("Reshape", op("Transpose", op("Reshape", x)))


@dataclass(frozen=True)
class Operands:
    query: Value
    #: `[B,H,Lk,D]` for the plugin, and `[B,H,D,Lk]` for a product.
    key: Value
    value: Value
    #: The block's scale, with any that was taken off Q or K.
    scale: float


def gather_operands(matcher: Matcher, layout: Layout, block: Attention, rows: Dims, plugin: bool) -> Operands:
    """`rows` is `[B,H,Lq]`.

    For the native form, whatever makes Q and K stays as it is: TensorRT fuses it into the layers before, and
    tidying it can cost kernels.
    """
    if plugin:
        (query_view, query_scale), (key_view, key_scale) = (
            _unscaled(matcher, block.query),
            _unscaled(matcher, block.key),
        )
    else:
        *lead_axes, length, size = block.key.axes
        query_view, key_view = block.query, View(block.key.tensor, (*lead_axes, size, length))
        query_scale = key_scale = 1.0
    for view in (query_view, key_view, block.value):
        if (node := producer(view.tensor)) is not None and node.op.endswith("DequantizeLinear"):
            raise Declined("its operands are quantised, and TensorRT fuses that form only as it is")
    added = [term.operand for term in block.terms if term.kind == "add" and term.operand]
    typed = [view.tensor for view in (query_view, key_view, block.value, *added)]
    dtype = working_type(layout.facts, [*typed, block.result], plugin)
    query, key, value = (layout.convert(arranged(layout, view), dtype) for view in (query_view, key_view, block.value))
    for gain, divides in block.gains:
        factor = layout.convert(arranged(layout, gain), dtype)
        query = query / factor if divides else query * factor
    scale = block.scale * query_scale * key_scale
    if not plugin:
        return Operands(query, key, value, scale)

    query, key = _spread(layout, query, key), _spread(layout, key, query)
    measured = Layout(layout.g, layout.facts, (query.tensor, *layout.sources))
    value = measured.expand(value, [*block.result_rows[:-1], 1, 1])

    def as_heads(x: Value, own: Dims) -> Value:
        return x if own == rows else measured.reshape(x, [*rows[:-1], *layout.shape(x)[-2:]])

    return Operands(as_heads(query, block.rows), as_heads(key, block.rows), as_heads(value, block.result_rows), scale)


def choose_rows(block: Attention) -> tuple[Dims, Dims]:
    """The grouping in which to add up the bias, and that of `[B,H,Lq]`.

    Windows have a mask each, shared by all images. Counting them among the heads, not the batch, keeps the bias
    from being repeated for every image.
    """
    options = [term.rows for term in block.terms if term.rows[-1:] == block.rows[-1:]]
    finest = max([*options, block.rows], key=len)
    *lead, queries = finest
    return finest, (lead[0] if lead else 1, product(lead[1:]), queries)


def _spread(layout: Layout, x: Value, other: Value) -> Value:
    """`x` broadcast against the leading axes of `other`, which a kernel will not do."""
    return layout.expand(x, [*layout.shape(other)[:-2], 1, 1])


def _unscaled(matcher: Matcher, view: View) -> tuple[View, float]:
    """Look back past constant factors, and past the transposes that they may hide behind."""
    scale, best = 1.0, view
    while True:
        if (found := _before_scale(matcher, view.tensor)) is not None:
            view = best = View(found[0], view.axes)
            scale *= found[1]
        elif (earlier := before_transpose(matcher, view)) is not None:
            taken = [axis for axis in best.axes if axis is not None]
            view, best = earlier, best if taken == sorted(taken) else earlier
        else:
            return best, scale


def _before_scale(matcher: Matcher, result: gs.Tensor) -> tuple[gs.Tensor, float] | None:
    facts = matcher.facts
    for match in matcher.matches(_SCALED, result):
        number = facts.scalar(match.bound.get("factor") or match["divisor"]) or 0
        same = (facts[match["x"]].dtype, facts[match["x"]].shape) == (facts[result].dtype, facts[result].shape)
        if same and 0 < number < math.inf and facts.constant(match["x"]) is None:
            return match["x"], number if "factor" in match.bound else 1 / number
    return None


def before_transpose(matcher: Matcher, view: View) -> View | None:
    facts, node = matcher.facts, producer(view.tensor)
    shape = shape_of(facts, view.tensor)
    if node is not None and node.op == "Transpose" and "perm" in node.attrs:
        source, perm = node.inputs[0], node.attrs["perm"]
    elif len(shape) > 1 and (match := matcher.first(_SWAPPED, view.tensor)):
        source, perm = match["x"], [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        swap = next(inner for inner in match.nodes if inner.op == "Transpose")
        flat, before = facts[swap.inputs[0]].shape or (), facts[source].shape or ()
        fits = before == tuple(shape[axis] for axis in perm) and flat[1:] == before[-2:]
        if not fits or swap.attrs.get("perm") != [0, 2, 1] or facts[source].dtype != facts[view.tensor].dtype:
            return None
    else:
        return None
    return View(source, tuple(None if axis is None else perm[axis] for axis in view.axes))

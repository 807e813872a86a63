"""Reading ONNX's own `Attention` operator, of opset 23 and later, as a block."""

from __future__ import annotations

import math

import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.pattern import Matcher
from trt_pipeline.graph.sizes import Dim, padded, product, ratio
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.block import Attention, Term, View
from trt_pipeline.surgery.fusion.layout import Layout

_AS_IT_IS = (0, 1, 2, 3)
_UNDERSTOOD = {
    "is_causal",
    "kv_num_heads",
    "q_num_heads",
    "qk_matmul_output_mode",
    "scale",
    "softcap",
    "softmax_precision",
}


def from_attention_node(model: Model, matcher: Matcher, node: gs.Node) -> Attention:
    """Adds the nodes that split the heads, append to the cache and repeat shared heads."""
    layout = Layout(Builder(model, node.name, matcher.home(node)), matcher.facts, tuple(node.inputs[:3]))
    given = [layout.value(tensor) if tensor.name else None for tensor in node.inputs]
    mask, past_key, past_value, lengths = [*given[3:], None, None, None, None][:4]
    _check(matcher, node, lengths)
    counts = [node.attrs.get(name) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    query, key, value = (_heads(layout, layout.value(x), n) for x, n in zip(node.inputs, counts, strict=False))
    if past_key is not None and past_value is not None:
        key, value = layout.g.concat([past_key, key], 2), layout.g.concat([past_value, value], 2)
    present = zip(node.outputs[1:3], (key, value), strict=False)
    others = tuple((output, new.tensor) for output, new in present if output.name)

    batch, heads, length, size = layout.shape(query)
    rows = (batch, heads, length)
    if "scale" not in node.attrs and not isinstance(size, int):
        raise Declined("its head size, which sets its scale, is not fixed")
    terms = [] if mask is None else [_mask_term(layout, mask, key, rows)]
    if node.attrs.get("is_causal"):
        terms.append(Term("hide", -math.inf, View(_future(layout, query, key, past_key), (None, None, 0, 1)), rows))
    merges = len(layout.shape(layout.value(node.inputs[0]))) == 3
    return Attention(
        anchor=node,
        nodes=(node,),
        result=node.outputs[0],
        sources=(query.tensor, key.tensor),
        query=View(query.tensor, _AS_IT_IS),
        key=View(_repeated(layout, key, heads).tensor, _AS_IT_IS),
        rows=rows,
        value=View(_repeated(layout, value, heads).tensor, _AS_IT_IS),
        result_rows=rows,
        result_perm=(0, 2, 1, 3) if merges else _AS_IT_IS,
        scale=node.attrs["scale"] if "scale" in node.attrs else float(str(size)) ** -0.5,
        gains=(),
        terms=tuple(terms),
        guarded=True,
        softcap=node.attrs.get("softcap", 0.0),
        merged=(batch, length, product([heads, layout.shape(value)[3]])) if merges else None,
        others=others,
    )


def _check(matcher: Matcher, node: gs.Node, lengths: Value | None) -> None:
    for name, setting in node.attrs.items():
        unset = setting == (-1 if name.endswith("window_size") else 0)
        if name not in _UNDERSTOOD and not name.startswith("TRT_") and not unset:
            raise Declined(f"it sets {name}")
    if lengths is not None:
        raise Declined("it takes nonpad_kv_seqlen")
    if node.attrs.get("scale", 1) <= 0 or node.attrs.get("softcap", 0) < 0:
        raise Declined("its scale or its softcap is not positive")
    if any(scores.name and matcher.is_needed(scores) for scores in node.outputs[3:]):
        raise Declined(f'its scores "{node.outputs[3].name}" are used elsewhere')


def _heads(layout: Layout, x: Value, count: int | None) -> Value:
    shape = layout.shape(x)
    if len(shape) == 4:
        return x
    if not count or (size := ratio(shape[2], count)) is None:
        raise Declined("it does not say how many heads it has")
    return layout.transpose(layout.reshape(x, [*shape[:2], count, size]), [0, 2, 1, 3])


def _repeated(layout: Layout, x: Value, heads: Dim) -> Value:
    batch, own, length, size = layout.shape(x)
    if not isinstance(repeats := ratio(heads, own), int):
        raise Declined("the number of its heads is not fixed")
    if 1 in (repeats, own):
        return x
    copies = layout.expand(layout.g.unsqueeze(x, 2), [batch, own, repeats, length, size])
    return layout.reshape(copies, [batch, heads, length, size])


def _mask_term(layout: Layout, mask: Value, key: Value, rows: tuple[Dim, ...]) -> Term:
    shape, keys = layout.shape(mask), layout.shape(key)[2]
    width = padded(shape, 1)[-1]
    # From opset 24, a mask that is too short hides the remaining keys.
    if layout.g.model.opset > 23 and width != keys and isinstance(width, int):
        raise Declined("its mask may be shorter than its keys")
    view = View(mask.tensor, tuple(axis if axis >= 0 else None for axis in range(len(shape) - 4, len(shape))))
    return Term("show", -math.inf, view, rows) if mask.dtype == bool else Term("add", 1.0, view, rows)


def _future(layout: Layout, query: Value, key: Value, past_key: Value | None) -> gs.Tensor:
    """Where a key comes after the query. The queries follow on from the cache."""
    g = layout.g
    positions = g.arange(g.size(query, 2))
    if past_key is not None:
        positions = positions + g.size(past_key, 2)
    return (g.arange(g.size(key, 2)) > g.unsqueeze(positions, 1)).tensor

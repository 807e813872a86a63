"""ONNX Runtime's attention nodes become two products around a softmax, which `fuse_attention` then finds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.contrib import MICROSOFT
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.axes import cut, stack
from trt_pipeline.surgery.legalize.contrib.products import dequantised
from trt_pipeline.surgery.legalize.rule import Rule, Site


def projected_attention(site: Site) -> None:
    """`Attention` and `QAttention`, which hold the three projections in one matrix."""
    if site.attr("do_rotary", 0) or site.attr("past_present_share_buffer", 0):
        raise Declined("it has rotary positions inside, or a cache that it updates in place")
    g, is_quantised = site.g, site.node.op == "QAttention"
    x, weights = (dequantised(site, 0, 3, 6), dequantised(site, 1, 4, 7)) if is_quantised else map(site.input, (0, 1))
    mask, past, bias = (site.optional(5), site.optional(8), None) if is_quantised else map(site.optional, (3, 4, 5))
    widths = site.attr("qkv_hidden_sizes") or [site.size(site.input(1), 1) // 3] * 3
    query, key, value = (
        _heads(site, _biased(x @ matrix, shift), width)
        for matrix, shift, width in zip(
            _parts(site, weights, widths), _parts(site, site.optional(2), widths), widths, strict=True
        )
        if matrix
    )
    if past:
        key, value = (g.concat([g.op("Gather", past, g.ints(side)), new], 2) for side, new in enumerate((key, value)))
    site.replace(_attend(site, query, key, value, widths[0], mask, bias), stack([key, value], 0))


def multi_head_attention(site: Site) -> None:
    if site.optional(8) or site.is_read(3):
        raise Declined("it has a cache that it updates in place, or gives its scores")
    if not site.optional(2):
        raise Declined("its keys and values are packed together")
    g, heads, given = site.g, site.attr("num_heads"), [site.input(position) for position in range(3)]
    is_split = [site.rank(one) == 4 for one in given]
    widths = [site.size(one, -1) * (heads if split else 1) for one, split in zip(given, is_split, strict=True)]
    query, key, value = (
        one if split else _heads(site, _biased(one, shift), width)
        for one, split, shift, width in zip(
            given, is_split, _parts(site, site.optional(3), widths), widths, strict=True
        )
    )
    if site.optional(6):
        key, value = g.concat([site.input(6), key], 2), g.concat([site.input(7), value], 2)
    site.replace(_attend(site, query, key, value, widths[0], site.optional(4), site.optional(5)), key, value)


def rotary_embedding(site: Site) -> None:
    g, x, places = site.g, site.input(0), site.input(1)
    if site.attr("is_packed_batching", 0):
        raise Declined("its sequences are packed")
    is_split, half = site.rank(x) == 4, site.size(site.input(2), 1)
    turned = site.attr("rotary_embedding_dim", 0) or 2 * half
    if site.rank(places) < 2:  # where the first token is
        places = g.unsqueeze(places + g.arange(g.size(x, 2 if is_split else 1)), 0)
    cos, sin = (
        g.unsqueeze(
            g.op("Gather", site.folded(cut(site.input(table), 1, 0, turned // 2)), places), 1 if is_split else 2
        )
        for table in (2, 3)
    )
    width = site.size(x, -1)
    head = width if is_split else width // site.attr("num_heads") if site.attr("num_heads", 0) else turned
    heads = x if is_split else g.reshape(x, [0, 0, width // head, head])
    if is_interleaved := site.attr("interleaved", 0):
        real, imaginary = cut(heads, 3, 0, turned, 2), cut(heads, 3, 1, turned, 2)
    else:
        real, imaginary = cut(heads, 3, 0, turned // 2), cut(heads, 3, turned // 2, turned)
    pair = [real * cos - imaginary * sin, imaginary * cos + real * sin]
    parts = [g.reshape(stack(pair, 4), [0, 0, 0, turned])] if is_interleaved else pair
    result = g.concat([*parts, cut(heads, 3, turned)] if turned < head else parts, 3)
    site.replace(result if is_split else g.reshape(result, [0, 0, width]))


def _parts(site: Site, joined: Value | None, widths: Sequence[int]) -> list[Value | None]:
    ends = np.cumsum(widths).tolist()
    return [joined and site.folded(cut(joined, -1, end - width, end)) for end, width in zip(ends, widths, strict=True)]


def _biased(x: Value, shift: Value | None) -> Value:
    return x + shift if shift else x


def _heads(site: Site, x: Value, width: int) -> Value:
    heads = site.attr("num_heads")
    return site.g.transpose(site.g.reshape(x, [0, 0, heads, width // heads]), [0, 2, 1, 3])


def _attend(
    site: Site, query: Value, key: Value, value: Value, width: int, mask: Value | None, bias: Value | None
) -> Value:
    g, scale = site.g, site.attr("scale", 0) or 1 / math.sqrt(width // site.attr("num_heads"))
    scores = _biased((query * scale) @ g.transpose(key, [0, 1, 3, 2]), bias)
    queries, keys = g.size(query, 2), g.size(key, 2)
    if mask:
        hidden = g.like(site.attr("mask_filter_value", -10000.0), scores)
        scores = scores + g.where(_visible(site, mask, keys), g.like(0, scores), hidden)
    if site.attr("unidirectional", 0):
        is_ahead = g.arange(keys) > g.unsqueeze(g.arange(queries) + (keys - queries), 1)
        scores = g.where(is_ahead, g.like(np.finfo(scores.dtype).min, scores), scores)
    return g.reshape(g.transpose(g.op("Softmax", scores, axis=3) @ value, [0, 2, 1, 3]), [0, 0, -1])


def _visible(site: Site, mask: Value, keys: Value) -> Value:
    """A mask has each row's length, a flag for each key, or one for each query and key."""
    g, rank = site.g, site.rank(mask)
    rows, batch = site.shape(mask)[0], site.shape(site.input(0))[0]
    if rank > 3 or (rank == 1 and isinstance(rows, int) and isinstance(batch, int) and rows != batch):
        raise Declined("its mask is neither lengths nor flags")
    if rank == 1:
        return g.arange(keys) < g.unsqueeze(mask.astype(np.int64), 1, 2, 3)
    return g.unsqueeze(mask > 0, *((1, 2) if rank == 2 else (1,)))


_BECAME = "became MatMul, Softmax and MatMul"
RULES = (
    Rule(("Attention", "QAttention"), projected_attention, _BECAME, domains=(MICROSOFT,)),
    Rule(("MultiHeadAttention",), multi_head_attention, _BECAME, domains=(MICROSOFT,)),
    Rule(("RotaryEmbedding",), rotary_embedding, "became its formula", domains=(MICROSOFT,)),
)

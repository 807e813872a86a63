"""`FusedAttention`: softmax(scale * Q K^T + bias) V, accumulated in FP32.

Q is `[B,H,Lq,D]`, K is `[B,H,Lk,D]`, V is `[B,H,Lk,Dv]` and the result is `[B,H,Lq,Dv]`. Each axis of the
optional bias is that of `[B,H,Lq,Lk]`, or 1. With `causal`, query i sees key j only if j <= i. A query whose
scores are all minus infinity gives zeros. A `softcap` other than zero turns each scaled product s into
softcap * tanh(s / softcap), before the bias.
"""

from __future__ import annotations

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops import DOMAIN, PLUGIN_ATTRIBUTES

MAX_HEAD_SIZE = 128


def fused_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    *,
    scale: float,
    causal: bool = False,
    softcap: float = 0.0,
) -> Value:
    inputs = [query, key, value] if bias is None else [query, key, value, bias]
    attrs = {"scale": float(scale), "causal": int(causal), "softcap": float(softcap), **PLUGIN_ATTRIBUTES}
    (result,) = g.node("FusedAttention", inputs, [query.dtype], DOMAIN, **attrs)
    queries, values = (operand.tensor.shape or [None] * 4 for operand in (query, value))
    result.tensor.shape = [*queries[:3], values[3]]
    return result


def future_keys(g: Builder, query: Value, key: Value) -> Value:
    """`[Lq,Lk]`, true where a causal mask hides the key from the query."""
    return g.arange(g.size(key, -2)) > g.unsqueeze(g.arange(g.size(query, -2)), 1)


def expand(g: Builder, node: gs.Node) -> list[Value]:
    query, key, value, *bias = (g.wrap(tensor).astype(np.float32) for tensor in node.inputs if tensor.name)
    dtype = node.inputs[0].dtype or node.outputs[0].dtype
    if dtype is None:
        raise InputError(f'the type of "{node.inputs[0].name}", which "{node.name}" reads, cannot be inferred.')
    scores = (query @ g.transpose(key, [0, 1, 3, 2])) * node.attrs["scale"]
    if softcap := node.attrs["softcap"]:
        scores = g.op("Tanh", scores / softcap) * softcap
    if bias:
        scores = scores + bias[0]
    if node.attrs["causal"]:
        scores = g.where(future_keys(g, query, key), g.like(-np.inf, scores), scores)
    weights = g.op("Softmax", scores, axis=3)
    if bias:
        blind = g.reduce("Max", scores, 3, keepdims=True).equals(-np.inf)
        weights = g.where(blind, g.like(0, weights), weights)
    return [(weights @ value).astype(dtype)]

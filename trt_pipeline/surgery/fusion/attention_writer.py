"""Writing an attention block in the form that TensorRT fuses, or as a `FusedAttention` node.

The native form is two products around a softmax, not ONNX's `Attention` operator: TensorRT only parses that from
10.14, and builds it in FP32 only with an attribute that ONNX Runtime refuses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.pattern import Matcher
from trt_pipeline.graph.sizes import Dims
from trt_pipeline.ops.attention import MAX_HEAD_SIZE, fused_attention
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.fusion.bias import apply_term, build_bias, may_hide_everything, sees_any_key, split_causal
from trt_pipeline.surgery.fusion.block import Attention, Term
from trt_pipeline.surgery.fusion.layout import Layout
from trt_pipeline.surgery.fusion.operands import Operands, choose_rows, gather_operands
from trt_pipeline.surgery.fusion.rewriting import Replacement


@dataclass(frozen=True)
class AttentionWriter:
    matcher: Matcher
    plugin: bool
    #: Whether the precision stage will make the graph FP16.
    half: bool
    #: Layers usually share their masks, and then they share a bias too.
    biases: dict[object, Value | None] = field(default_factory=dict)

    def build(self, layout: Layout, block: Attention) -> Replacement:
        _, rows = choose_rows(block)
        if not self.plugin and not _is_plain(block, rows):
            return Replacement("attention stays in its own layout, in which TensorRT fuses it best")
        operands = gather_operands(self.matcher, layout, block, rows, self.plugin)
        query, value = operands.query, operands.value
        result, form = (self._as_plugin if self.plugin else self._as_native)(layout, block, operands)

        width = layout.shape(value)[-1]
        if rows != block.result_rows:
            result = layout.reshape(result, [*block.result_rows, width])
        result = layout.transpose(result, block.result_perm)
        if block.merged:
            result = layout.reshape(result, block.merged)
        others = tuple((output, layout.value(new)) for output, new in block.others)
        return Replacement(f"attention of head size {layout.shape(query)[-1]} became {form}", result, others)

    def _as_plugin(self, layout: Layout, block: Attention, given: Operands) -> tuple[Value, str]:
        query, key, value = given.query, given.key, given.value
        for size in (layout.shape(query)[-1], layout.shape(value)[-1]):
            if not isinstance(size, int):
                raise Declined("its head size is not fixed")
            if size > MAX_HEAD_SIZE:
                raise Declined(f"its head size is {size}, and the plugin takes at most {MAX_HEAD_SIZE}")
        terms, causal = split_causal(layout.facts, block.terms, block.rows[-1], layout.shape(key)[2])
        bias = self._bias(layout, block, terms, query.dtype)
        if bias is not None and (self.half or query.dtype == np.float16):
            # A mask that replaces every score spreads the query evenly. No FP16 bias is large enough to swamp
            # the scores in the same way, so such a query is zeroed.
            has_key = sees_any_key(layout, terms, bias)
            query = query if has_key is None else layout.g.where(has_key, query, 0)
        result = fused_attention(
            layout.g, query, key, value, bias, scale=given.scale, causal=causal, softcap=block.softcap
        )
        result.tensor.shape = None
        for tensor in (*result.tensor.inputs[0].inputs, result.tensor):
            layout.record(tensor)
        extras = {"causal": causal, "capped": block.softcap, "with a bias": bias is not None}
        return result, ", ".join(["FusedAttention", *(name for name, used in extras.items() if used)])

    def _as_native(self, layout: Layout, block: Attention, given: Operands) -> tuple[Value, str]:
        g, dtype = layout.g, given.query.dtype
        scale = given.scale / (block.softcap or 1)
        scores = (given.query if scale == 1 else given.query * scale) @ given.key
        if block.softcap:
            scores = g.op("Tanh", scores) * block.softcap
        if not all(term.kind == "add" for term in block.terms):
            for term in block.terms:
                scores = apply_term(layout, term, scores, block.rows, dtype)
        elif (bias := self._bias(layout, block, block.terms, dtype)) is not None:
            scores = scores + bias
        weights = g.op("Softmax", scores, axis=3)
        terms, _ = split_causal(layout.facts, block.terms, block.rows[-1], layout.shape(given.key)[3])
        if block.guarded and may_hide_everything(layout.facts, terms, dtype):
            weights = g.where(g.op("IsNaN", weights, dtype=np.bool_), g.like(0, weights), weights)
        return weights @ given.value, "MatMul, Softmax and MatMul"

    def _bias(self, layout: Layout, block: Attention, terms: Sequence[Term], dtype: np.dtype) -> Value | None:
        finest, rows = choose_rows(block)
        key = (id(layout.g.graph), tuple(terms), finest, dtype)
        if key not in self.biases:
            bias = build_bias(layout, terms, finest, dtype)
            self.biases[key] = bias and layout.regroup(bias, finest, rows)
        shared = self.biases[key]
        return shared and layout.value(shared.tensor)


def _is_plain(block: Attention, rows: Dims) -> bool:
    """Whether the scores are `[B,H,Lq,Lk]` throughout. Reshaping other blocks to that costs TensorRT fusions."""
    groupings = [block.rows, block.result_rows, *(term.rows for term in block.terms if term.operand)]
    return not block.gains and all(grouping == rows for grouping in groupings)

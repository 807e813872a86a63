"""The types and shapes of operators that ONNX's own inference does not know."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from trt_pipeline.graph.shape_rules import Fact

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
#: ONNX Runtime writes a LayerNormalization into older graphs too, where it is no standard operator.
LAYER_NORM_OPSET = 17

_LIKE_THEIR_INPUT = """BiasGelu FastGelu Gelu QuickGelu RotaryEmbedding SimplifiedLayerNormalization
    SkipLayerNormalization SkipSimplifiedLayerNormalization"""
_FLOAT_LAYERS = """Attention DynamicQuantizeLSTM DynamicQuantizeMatMul FusedConv FusedGemm FusedMatMul
    GroupQueryAttention MatMulBnb4 MatMulNBits MultiHeadAttention"""


def contrib_facts(node: gs.Node, inputs: Sequence[Fact], opset: int) -> list[Fact]:
    """For each output, or empty for any other node."""
    if node.op == "LayerNormalization" and not node.domain and opset < LAYER_NORM_OPSET:
        return [Fact(inputs[0].dtype, inputs[0].shape)]
    if node.domain != (None if node.op == "SimplifiedLayerNormalization" else MICROSOFT):
        return []
    if node.op in _LIKE_THEIR_INPUT.split():
        alike = Fact(inputs[0].dtype, inputs[0].shape)
        return [alike, Fact(), Fact(), alike]  # between them are a norm's statistics
    return [Fact(inputs[0].dtype)] * len(node.outputs) if node.op in _FLOAT_LAYERS.split() else []

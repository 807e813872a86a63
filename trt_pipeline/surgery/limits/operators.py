"""Operators that a backend does not have at all."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.graph.contrib import MICROSOFT, ML
from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.surgery.detection.nms_advice import replacement_advice
from trt_pipeline.surgery.limits.limit import USE_CLASSIC, Check, Limit, Target
from trt_pipeline.surgery.recipe_text import recipe_lines

_NOWHERE = """AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence ConvInteger Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv
    QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique"""
MISSING = frozenset(_NOWHERE.split())
#: Nor has classic TensorRT 10 these, but a later release may.
_NOT_IN_RTX = """BitCast CumProd DFT DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack SwiGLU Unpack"""
NOT_IN_RTX = frozenset(_NOT_IN_RTX.split())
#: The parser of TensorRT-RTX knows these, but looks for plugins that do not ship with it.
_NEED_PLUGINS = ("CausalConvWithState", "LinearAttention")
#: Classic TensorRT has layers or plugins for these.
_CLASSIC_ONLY = ("DeformConv", "NonZero", "RoiAlign")
#: The release of classic TensorRT that first took each.
SINCE = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (10, 4)),
    "STFT": (10, 5),
    "Attention": (10, 14),
    **dict.fromkeys(("RMSNormalization", "RotaryEmbedding", "TensorScatter"), (10, 15)),
    "Swish": (11, 0),
}
#: What the parsers know besides ONNX's operators and their own, which start with `TRT_`.
_EXTRAS = ("DistCollective", "ImageScaler", "ParametricSoftplus", "ScaledTanh")
#: Of ONNX Runtime's own operators, TensorRT-RTX builds these. It also parses MatMulNBits, in FP16 alone, and
#: MultiHeadAttention, on which its builder can crash.
RTX_CONTRIB = ("GroupQueryAttention", "QMoE", "SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization")
_STANDARD = "Export the model with standard operators, or name a plugin library for it under build.plugins."
#: No plugin that ships with TensorRT is for an operator of these.
_FOREIGN_DOMAINS = {
    "ai.onnx.converters.tensorflow": _STANDARD,
    "org.pytorch.aten": _STANDARD,
    ML: "Only linear models and neural networks can be built. Hummingbird turns trees into tensor operators.",
    MICROSOFT: "Use the model as it was before ONNX Runtime optimised it.",
    f"{MICROSOFT}.nchwc": "ONNX Runtime laid this file out for one CPU. Use the model as it was before.",
}
_INTEGER_OPS = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def _nms(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op == "CombinedNonMaxSuppression":
        yield Limit(f"TensorRT has no {node.op}.", f"Convert it:{recipe_lines('combined_nms')}", "combined_nms")
    elif node.op == "EfficientNMS_TRT" and target.rtx:
        advice = f"Convert it:{recipe_lines('convert_nms')}"
        yield Limit(f"{target.backend} has no {node.op} plugin.", advice, "convert_nms")
    elif node.op == "NonMaxSuppression" and target.rtx:
        yield Limit(f"{target.backend} cannot build {node.op}.", replacement_advice(node), "replace_nms")


def _foreign(node: gs.Node, target: Target) -> Iterator[Limit]:
    """The parser goes by an operator's name, whatever its domain, so it would build a namesake as something else."""
    if node.op.startswith("TRT_") or node.op in _EXTRAS or (target.rtx and node.op in RTX_CONTRIB):
        return
    is_standard = onnx.defs.has(node.op)
    if node.domain in _FOREIGN_DOMAINS or node.op in RTX_CONTRIB or (node.domain if is_standard else target.rtx):
        problem = f"{target.backend} has no operator {node.domain or 'ai.onnx'}::{node.op}."
        yield Limit(problem, _FOREIGN_DOMAINS.get(node.domain, _STANDARD))


def _operator(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.domain:
        return
    lacks_new_operator = node.op in NOT_IN_RTX and (target.rtx or target.before(11, 0))
    if node.op in _INTEGER_OPS:
        yield Limit(f"TensorRT has no {node.op}.", "Use the float model, or one quantised in the Q/DQ format.")
    elif node.op in MISSING or lacks_new_operator or (target.rtx and node.op in _NEED_PLUGINS):
        problem = f"{'TensorRT' if node.op in MISSING else target.backend} has no {node.op}."
        constant = node.inputs and all(constant_value(tensor) is not None for tensor in node.inputs if tensor.name)
        if constant and all(tensor.dtype is not None for tensor in node.outputs):
            yield Limit(problem, f"It reads only constants, so fold it:{recipe_lines('simplify')}", "simplify")
        else:
            yield Limit(problem)
    elif target.rtx and node.op in _CLASSIC_ONLY:
        yield Limit(f"{target.backend} has no {node.op}.", USE_CLASSIC)
    elif target.before(*(since := SINCE.get(node.op, (0, 0)))):
        advice = "Upgrade, or export the model at an older opset."
        yield Limit(f"{node.op} needs TensorRT {since[0]}.{since[1]}.", advice)


CHECKS: tuple[Check, ...] = (_nms, _operator, _foreign)

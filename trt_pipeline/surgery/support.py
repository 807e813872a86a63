"""What a backend will refuse, found before any build and without importing TensorRT.

A run stops on whatever is listed here, so only certain refusals belong. Those of TensorRT-RTX are held to its
real builder by the tests. Those of classic TensorRT come from its parser's source and change log.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.graph.functions import inline_functions
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.ops import DOMAIN
from trt_pipeline.records.engine import MAX_TOP_K, Backend
from trt_pipeline.records.surgery import Refusal
from trt_pipeline.surgery.folding import sizes_read
from trt_pipeline.surgery.nms_advice import replacement_advice
from trt_pipeline.surgery.recipe_text import recipe_lines

_MAX_RANK = 8
_CUT_OR_REWRITE = "Cut it off with prune, or write it with other operators and export the model again."
_USE_CLASSIC = "Build with classic TensorRT (build: {backend: tensorrt}), or cut it off with prune."

_NOWHERE = """AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence ConvInteger Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv
    QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique"""
_MISSING = frozenset(_NOWHERE.split())
#: A later release of classic TensorRT may have these.
_NOT_IN_RTX = ("BitCast", "CumProd", "DFT")
#: Classic TensorRT has layers or plugins for these.
_CLASSIC_ONLY = ("DeformConv", "NonZero", "RoiAlign")
#: The release of classic TensorRT that first took each.
_SINCE = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (10, 4)),
    "STFT": (10, 5),
    "Attention": (10, 14),
    **dict.fromkeys(("RMSNormalization", "RotaryEmbedding", "TensorScatter"), (10, 15)),
    "Swish": (11, 0),
}
#: What the parser of TensorRT-RTX knows besides ONNX's operators and its own, which start with `TRT_`.
_RTX_EXTRAS = """DistCollective GroupQueryAttention ImageScaler MatMulNBits MultiHeadAttention ParametricSoftplus QMoE
    ScaledTanh SimplifiedLayerNormalization SkipSimplifiedLayerNormalization"""
#: No plugin that ships with TensorRT is for an operator of these.
_FOREIGN_DOMAINS = ("ai.onnx.converters.tensorflow", "ai.onnx.ml", "com.microsoft", "org.pytorch.aten")
_RESIZE_MODES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_INTEGER_OPS = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")
_FOREIGN_TYPES = ("int16", "uint16", "uint32", "uint64", "object", "complex64", "complex128")


def find_unsupported(model: Model, backend: Backend) -> list[Refusal]:
    """One entry for each node that `backend` cannot build, in functions and subgraphs too."""
    computed = [tensor for node in all_nodes(model.graph) for tensor in node.outputs if tensor.name]
    if model.header.functions or any(tensor.dtype is None or tensor.shape is None for tensor in computed):
        model = model.copy()
        inline_functions(model)
        infer_shapes(model)
    refusals = [
        Refusal(node=tensor.name, reason=f"TensorRT has no {kind} inputs. Export it as int32 or float32.")
        for tensor in model.graph.inputs
        if tensor.dtype is not None and (kind := np.dtype(tensor.dtype).name) in _FOREIGN_TYPES
    ]
    functions = {(function.domain, function.name) for function in model.header.functions}
    for node in all_nodes(model.graph):
        if node.domain != DOMAIN and (node.domain, node.op) not in functions:
            reason = next((reason for rule in _RULES for reason in rule(node, backend)), None)
            refusals += [Refusal(node=node.name, reason=reason)] if reason else []
    return refusals


def _nms(node: gs.Node, backend: Backend) -> Iterator[str]:
    if node.op == "CombinedNonMaxSuppression":
        yield f"TensorRT has no {node.op}. Convert it:{recipe_lines('combined_nms')}"
    elif node.op == "EfficientNMS_TRT" and backend.name == "rtx":
        yield f"{backend} has no {node.op} plugin. Convert it:{recipe_lines('convert_nms')}"
    elif node.op == "NonMaxSuppression" and backend.name == "rtx":
        yield f"{backend} cannot build {node.op}. {replacement_advice(node)}"


def _operator(node: gs.Node, backend: Backend) -> Iterator[str]:
    """The parser goes by an operator's name, whatever its domain."""
    rtx = backend.name == "rtx"
    if node.op in _INTEGER_OPS:
        yield f"TensorRT has no {node.op}. Use the float model, or one quantised in the Q/DQ format."
    elif node.op in _MISSING or (rtx and node.op in _NOT_IN_RTX):
        constant = node.inputs and all(constant_value(tensor) is not None for tensor in node.inputs if tensor.name)
        fix = f"It reads only constants, so fold it:{recipe_lines('simplify')}" if constant else _CUT_OR_REWRITE
        yield f"TensorRT has no {node.op}. {fix}"
    elif rtx and node.op in _CLASSIC_ONLY:
        yield f"{backend} has no {node.op}. {_USE_CLASSIC}"
    elif not rtx and backend.release < (since := _SINCE.get(node.op, (0, 0))):
        yield f"{node.op} needs TensorRT {since[0]}.{since[1]}. Upgrade, or export the model at an older opset."
    elif not (onnx.defs.has(node.op) or node.op.startswith("TRT_") or node.op in _RTX_EXTRAS.split()) and (
        rtx or node.domain in _FOREIGN_DOMAINS
    ):
        yield (
            f"{backend} has no operator {node.domain or 'ai.onnx'}::{node.op}. Export the model with standard "
            "operators, or name a plugin library for it under build.plugins."
        )


def _top_k(node: gs.Node, backend: Backend) -> Iterator[str]:
    if node.op != "TopK":
        return
    count = node.attrs.get("k") if len(node.inputs) < 2 else constant_value(node.inputs[1])
    if count is None and len(node.inputs) > 1 and (source := producer(node.inputs[1])) is not None:
        count = sizes_read(source)
    k = None if count is None or np.size(count) != 1 else np.ravel(count).tolist()[0]
    if isinstance(k, int) and k > MAX_TOP_K:
        yield (
            f"TopK takes {k} values, and TensorRT takes at most {MAX_TOP_K}. Export the model with a smaller K, "
            "or cut it off with prune. If it picks boxes for NMS, put the nms pass in its place."
        )


def _attributes(node: gs.Node, backend: Backend) -> Iterator[str]:
    attrs, rtx = node.attrs, backend.name == "rtx"
    if node.op == "Resize":
        if attrs.get("antialias", 0):
            yield "TensorRT has no antialiased Resize. Export with antialias=False, or resize before the model."
        if (mode := attrs.get("coordinate_transformation_mode", "half_pixel")) not in _RESIZE_MODES:
            yield f'TensorRT has no Resize in mode "{mode}". Export the model with "half_pixel".'
        if attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            yield "TensorRT's Resize cannot keep the aspect ratio. Export the model with the exact sizes."
    elif node.op == "ScatterND" and attrs.get("reduction", "none") != "none":
        yield f"TensorRT has no {node.op} with a reduction. {_CUT_OR_REWRITE}"
    elif rtx and node.op == "ScatterElements" and attrs.get("reduction", "none") != "none":
        yield f"{backend} has no {node.op} with a reduction. {_USE_CLASSIC}"
    elif node.op in ("AveragePool", "MaxPool") and set(attrs.get("dilations", ())) - {1}:
        yield f"TensorRT has no dilated {node.op}. {_CUT_OR_REWRITE}"
    elif node.op in ("MaxPool", "LayerNormalization") and any(tensor.name for tensor in node.outputs[1:]):
        yield f"TensorRT gives only the first output of {node.op}. {_CUT_OR_REWRITE}"
    elif node.op in ("QuantizeLinear", "DequantizeLinear") and len(node.inputs) > 2:
        zero = constant_value(node.inputs[2])
        if zero is not None and zero.astype(np.float32).any():
            yield "TensorRT needs a zero point of 0. Quantise the model symmetrically."


def _tensors(node: gs.Node, backend: Backend) -> Iterator[str]:
    if (rank := max((len(tensor.shape or ()) for tensor in node.outputs), default=0)) > _MAX_RANK:
        yield f"it gives {rank} axes, and TensorRT takes at most {_MAX_RANK}. Merge some and export the model again."
    narrow = node.inputs and node.inputs[0].dtype is not None and node.inputs[0].dtype == np.uint8
    if narrow and node.op in ("Add", "Div", "Mul", "Sub", "Transpose") and isinstance(node.inputs[0], gs.Variable):
        yield (
            f"TensorRT has no {node.op} on uint8. Cast to float first and export the model again, or export it "
            "with a float input and add normalize_input: {dtype: uint8}."
        )


_RULES: tuple[Callable[[gs.Node, Backend], Iterator[str]], ...] = (_nms, _operator, _top_k, _attributes, _tensors)

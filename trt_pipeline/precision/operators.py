"""Kinds of operator, and which of their operands can take a narrow type."""

from __future__ import annotations

from functools import cache

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import BLIND_OPS
from trt_pipeline.graph.model import subgraphs
from trt_pipeline.ops import DOMAIN
from trt_pipeline.ops.batched_nms import takes_logits
from trt_pipeline.oracle.rounding import QUANTISING_OPS
from trt_pipeline.precision.formats import Format

ATTENTION_OPS = frozenset({"Attention", "FusedAttention"})
#: Where the time goes and the weights are.
LAYER_OPS = ATTENTION_OPS | {"Conv", "ConvTranspose", "DeformConv", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}
NMS_OPS = frozenset({"BatchedNms", "CombinedNonMaxSuppression", "EfficientNMS_TRT", "NonMaxSuppression"})
#: These make tiny values out of ordinary ones, so what feeds them may be narrow.
EXPONENTIAL_OPS = ("Exp", "Sigmoid", "Softmax", "Softplus")

_FP16_PLUGINS = ("FusedAttention", "FusedLayerNorm")
#: ONNX allows these in BF16, but TensorRT-RTX 1.7 does not build them or TensorRT 10 does not list them.
_NO_BF16_IN_TENSORRT = ("ConvTranspose", "DeformConv", "GRU", "GridSample", "Mish", "NonZero", "RNN", "RoiAlign")
#: Inputs that hold a setting rather than data, and have a type of their own.
_SETTINGS = {"Dropout": (1,), "OneHot": (0, 1), "Resize": (1, 2), "Upsample": (1,)}


def is_fp32(tensor: gs.Tensor) -> bool:
    return tensor.dtype is not None and np.dtype(tensor.dtype) == np.float32


def takes_any_type(node: gs.Node) -> bool:
    """Whether the node's result is typed without regard to its input, which so never needs a Cast."""
    return node.op == "Cast" or (node.op in BLIND_OPS and ("dtype" in node.attrs or "Like" not in node.op))


def data_inputs(node: gs.Node) -> dict[int, gs.Tensor]:
    """By position, the FP32 inputs that change type when the node does."""
    if takes_any_type(node):
        return {}
    fixed = _SETTINGS.get(node.op, ())
    return {index: tensor for index, tensor in enumerate(node.inputs) if is_fp32(tensor) and index not in fixed}


def data_outputs(node: gs.Node) -> list[gs.Tensor]:
    """The FP32 outputs that change type when the node does."""
    return [] if takes_logits(node) else list(filter(is_fp32, node.outputs))


def setting_inputs(node: gs.Node) -> list[gs.Tensor]:
    return [node.inputs[i] for i in _SETTINGS.get(node.op, ()) if i < len(node.inputs) and is_fp32(node.inputs[i])]


def operands(node: gs.Node) -> list[gs.Tensor]:
    """Every tensor that is narrow if the node is. A node without any has no precision to choose."""
    return [*data_inputs(node).values(), *data_outputs(node)]


def unpacks_weights(node: gs.Node) -> bool:
    """INT4 only makes weights smaller. Their layer computes in the type of the scales, so that can be narrow."""
    return (
        node.op == "DequantizeLinear"
        and isinstance(node.inputs[0], gs.Constant)
        and node.inputs[0].values.dtype.name == "int4"
    )


def obstacle(node: gs.Node, opset: int, narrow: Format) -> str | None:
    """Why the node cannot be narrow, whatever its values."""
    if takes_logits(node):
        return None if narrow.name == "fp16" else f"the plugin has no {narrow} kernel"
    if node.op in NMS_OPS:
        return "NMS is exact only in FP32"
    if node.op in QUANTISING_OPS and not unpacks_weights(node):
        return "Q/DQ nodes stay as they are"
    if subgraphs(node):
        return "values enter and leave a body in FP32"
    if any(tensor.name and tensor.dtype is None for tensor in node.inputs + node.outputs):
        return "the type of one of its tensors is not known"
    if node.domain == DOMAIN and node.op in _FP16_PLUGINS:
        return None if narrow.name == "fp16" else f"the plugin has no {narrow} kernel"
    if node.domain or not onnx.defs.has(node.op, opset):
        return "it is not a standard operator"
    if node.op == "STFT":  # a bundle may be rebuilt for either backend
        return "classic TensorRT has STFT only in FP32"
    if narrow.name == "bf16" and node.op in _NO_BF16_IN_TENSORRT:
        return f"TensorRT has no BF16 {node.op}"
    inputs, outputs = _accepting(node.op, opset, narrow.dtype.name)
    slots = [(inputs, index) for index in data_inputs(node)]
    slots += [(outputs, index) for index, tensor in enumerate(node.outputs) if is_fp32(tensor)]
    # A variadic operand is declared once, in the last position.
    if node.op == "Range" or not all(accepts[min(index, len(accepts) - 1)] for accepts, index in slots):
        return f"{node.op} has no {narrow} form in opset {opset}"
    return None


@cache
def _accepting(op: str, opset: int, dtype: str) -> tuple[list[bool], list[bool]]:
    schema, wanted = onnx.defs.get_schema(op, opset), f"tensor({dtype})"
    return [wanted in slot.types for slot in schema.inputs], [wanted in slot.types for slot in schema.outputs]


def magnified_operand(node: gs.Node) -> gs.Tensor:
    """Of a division, a logarithm, a power or a root: the one whose small values the node magnifies."""
    return node.inputs[1 if node.op == "Div" else 0]

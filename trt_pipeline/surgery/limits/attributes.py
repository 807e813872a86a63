"""Forms of an operator that a backend lacks. The parser ignores some of these attributes, which is worse."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, operand, rank, static_size
from trt_pipeline.surgery.limits.limit import USE_CLASSIC, Check, Limit, Target

_RESIZE_MODES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_SYMMETRIC = "Quantise the float model instead, with precision: int8."


def _resize(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op != "Resize":
        return
    if node.attrs.get("antialias", 0):
        yield Limit("TensorRT has no antialiased Resize.", "Export with antialias=False, or resize before the model.")
    if (mode := node.attrs.get("coordinate_transformation_mode", "half_pixel")) not in _RESIZE_MODES:
        yield Limit(f'TensorRT has no Resize in mode "{mode}".', 'Export the model with "half_pixel".')
    if node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        yield Limit("TensorRT's Resize cannot keep the aspect ratio.", "Export the model with the exact sizes.")
    if target.rtx and (axes := node.attrs.get("axes")) and operand(node, 3) and (count := rank(node.inputs[0])):
        kept = set(range(count)) - {axis % count for axis in axes}
        if any(static_size(node.inputs[0], axis) is None for axis in kept):
            yield Limit(f"{target.backend} needs a size for every axis of a Resize whose other axes are dynamic.")


def _scatter(node: gs.Node, target: Target) -> Iterator[Limit]:
    reduction = node.attrs.get("reduction")
    if node.op == "ScatterND" and reduction == "none" and target.before(10, 9):
        yield Limit('TensorRT before 10.9 refuses ScatterND with reduction="none" written out.', "Upgrade TensorRT.")
    elif node.op == "ScatterND" and reduction not in (None, "none"):
        yield Limit(f"TensorRT has no {node.op} with a reduction.")
    elif node.op == "ScatterElements" and reduction not in (None, "none") and target.rtx:
        yield Limit(f"{target.backend} has no {node.op} with a reduction.", USE_CLASSIC)


def _pool(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op in ("AveragePool", "LpPool", "MaxPool") and set(node.attrs.get("dilations", ())) - {1}:
        yield Limit(f"TensorRT has no dilated {node.op}.")
    if node.op in ("AveragePool", "LpPool", "MaxPool") and drops_last_window(node):
        yield Limit(f"TensorRT would give this {node.op} one more window, which ceil_mode starts in the padding.")
    if node.op == "LpPool" and node.attrs.get("p", 2) not in (1, 2):
        yield Limit("TensorRT's LpPool needs a p of 1 or 2.")


def drops_last_window(node: gs.Node) -> bool:
    """Whether `ceil_mode` leads to a window that starts beyond the input, which ONNX leaves out."""
    kernel = node.attrs.get("kernel_shape", ())
    if not node.attrs.get("ceil_mode", 0) or node.attrs.get("auto_pad", "NOTSET").startswith("SAME"):
        return False
    pads, strides = node.attrs.get("pads") or [0] * 2 * len(kernel), node.attrs.get("strides") or [1] * len(kernel)
    return any(
        math.ceil((before + size + after - taps) / stride) * stride >= before + size
        for axis, (taps, stride, before, after) in enumerate(
            zip(kernel, strides, pads, pads[len(kernel) :], strict=False)
        )
        if (size := static_size(node.inputs[0], axis + 2))
    )


def _attention(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op != "Attention" or node.domain:
        return
    attrs = node.attrs
    key_size, value_size = (static_size(tensor, -1) for tensor in node.inputs[1:3])
    lacking = {
        "past keys or values": operand(node, 4) or operand(node, 5),
        "nonpad_kv_seqlen": operand(node, 6),
        "softcap": attrs.get("softcap", 0),
        "softmax_precision": "softmax_precision" in attrs,
        "sliding window": max(attrs.get("left_window_size", -1), attrs.get("right_window_size", -1)) >= 0,
        "mask together with is_causal": operand(node, 3) and attrs.get("is_causal", 0),
        "mask that is shorter than the keys": _has_short_mask(node),
        "keys and values of different sizes": target.rtx and key_size and value_size and key_size != value_size,
    }
    yield from (Limit(f"TensorRT's Attention takes no {what}.") for what, used in lacking.items() if used)


def _has_short_mask(node: gs.Node) -> bool:
    mask, keys = operand(node, 3), static_size(node.inputs[1], -2)
    return bool(mask and keys and 1 < (static_size(mask, -1) or keys) < keys)


def _outputs(node: gs.Node, target: Target) -> Iterator[Limit]:
    training = constant_value(mode) if node.op == "Dropout" and (mode := operand(node, 2)) else None
    if training or (node.op == "BatchNormalization" and node.attrs.get("training_mode", 0)):
        yield Limit(f"TensorRT has no {node.op} in training mode.", "Call eval() and export the model again.")
    elif node.op in ("Attention", "LayerNormalization", "MaxPool") and not node.domain:
        # These parsers count the outputs, even those that are left blank.
        counted = node.op == "Attention" or (node.op == "MaxPool" and target.before(10, 6))
        if any(counted or tensor.name for tensor in node.outputs[1:]):
            yield Limit(f"TensorRT gives only the first output of {node.op}.")


def _zero_point(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op in ("QuantizeLinear", "DequantizeLinear") and (tensor := operand(node, 2)):
        zero = constant_value(tensor)
        if zero is not None and zero.astype(np.float32).any():
            yield Limit("TensorRT needs a zero point of 0.", _SYMMETRIC)


def _others(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op == "SpaceToDepth" and node.attrs.get("mode", "DCR") != "DCR":
        yield Limit("TensorRT ignores the mode of SpaceToDepth, and would give the channels in another order.")
    elif node.op == "GroupNormalization" and target.before(10, 9):
        if static_size(node.inputs[1], 0) not in (None, node.attrs["num_groups"]):
            yield Limit("GroupNormalization with a scale for each channel needs TensorRT 10.9.", "Upgrade TensorRT.")
    elif node.op == "TensorScatter" and (
        node.attrs.get("mode", "linear") != "linear" or rank(node.inputs[0]) not in (None, 4)
    ):
        yield Limit("TensorRT's TensorScatter takes only a linear cache with four axes.")


CHECKS: tuple[Check, ...] = (_resize, _scatter, _pool, _attention, _outputs, _zero_point, _others)

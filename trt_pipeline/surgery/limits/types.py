"""Types that a backend lacks, everywhere or for some operators."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, holds_sequence, type_name
from trt_pipeline.graph.small_values import RESHAPES
from trt_pipeline.graph.walk import skip_back
from trt_pipeline.surgery.limits.limit import Check, Limit, Target

#: Integer types that TensorRT does not know.
FOREIGN_INTEGERS = ("int16", "uint16", "uint32", "uint64")
_FOREIGN = (*FOREIGN_INTEGERS, "object", "complex64", "complex128")
_FOREIGN_PACKED = ("int2", "uint2", "uint4", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
#: Only Q/DQ nodes convert to and from these.
_QUANTISED_ONLY = ("int4", "float4_e2m1fn", "float8_e4m3fn", "float8_e8m0fnu")
_QUANTISING = ("QuantizeLinear", "DequantizeLinear")
#: Operators that have no layer for a type of their first operand.
_NOT_FOR = {
    "bool": ("DepthToSpace", "ReduceMax", "ReduceMin", "Resize", "SpaceToDepth"),
    "int8": ("Clip", "CumSum", "Einsum", "MatMul", "Mod", "Pow"),
    "int32": ("Einsum", "Gemm", "MatMul", "PRelu", "Relu", "Resize"),
    "int64": ("Einsum", "Gemm", "MatMul", "PRelu", "Resize"),
    "float16": ("Celu", "Range"),
    "bfloat16": ("Celu", "Range"),
}


def foreign_input(tensor: gs.Tensor) -> Limit | None:
    if holds_sequence(tensor):
        return Limit("TensorRT takes only tensors as inputs.", "Export the model with an input for each tensor.")
    if (name := type_name(tensor)) in (*_FOREIGN, *_FOREIGN_PACKED):
        return Limit(f"TensorRT has no {name} inputs.", "Export it as int32 or float32.")
    return None


def _foreign(node: gs.Node, target: Target) -> Iterator[Limit]:
    for tensor in (*node.inputs, *node.outputs):
        if holds_sequence(tensor):
            yield Limit(f"TensorRT has no {node.op} on sequences or optional values.")
        elif (name := type_name(tensor)) in (*_FOREIGN, *_FOREIGN_PACKED):
            yield Limit(f"TensorRT has no {name} tensors.", "Export the model with int32 or float32.")
        elif name in _QUANTISED_ONLY and node.op in ("Cast", "CastLike") and isinstance(tensor, gs.Variable):
            yield Limit(f"TensorRT has no Cast for {name}.", "Export the model with Q/DQ nodes in its place.")


def _quantised(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.op not in _QUANTISING:
        return
    name = type_name(node.outputs[0] if node.op == "QuantizeLinear" else node.inputs[0])
    advice = "Quantise the float model instead, with precision: int8."
    if name == "uint8":
        yield Limit("TensorRT has no uint8 Q/DQ. It would use int8, and clip the upper half of the range.", advice)
    elif name == "int32":
        yield Limit("TensorRT cannot dequantise INT32, as a quantised bias is.", advice)


def _uint8(node: gs.Node, target: Target) -> Iterator[Limit]:
    """It exists only at the model's ends, where a `Cast` reads or writes it."""
    narrow = [tensor for tensor in (*node.inputs, *node.outputs) if type_name(tensor) == "uint8"]
    if not narrow or node.domain or not onnx.defs.has(node.op):
        return
    at_ends = [tensor.name in target.inputs or tensor.name in target.outputs for tensor in narrow]
    stored = [_is_stored(tensor) for tensor in narrow]
    if (all(stored) and not any(at_ends)) or (node.op in ("Cast", "CastLike") and all(map(max, at_ends, stored))):
        return
    if node.op in ("Equal", "Identity", "Shape", "Size") and all(at_ends):
        return
    yield Limit(
        f"TensorRT has no {node.op} on uint8 inside a graph.",
        "Cast to float first and export the model again, or export it with a float input and add "
        "normalize_input: {dtype: uint8}.",
    )


def _operand_types(node: gs.Node, target: Target) -> Iterator[Limit]:
    if node.domain or not node.inputs or node.op in _QUANTISING or not onnx.defs.has(node.op):
        return
    name = type_name(node.inputs[0])
    if target.rtx and node.op in _NOT_FOR.get(name, ()):
        yield Limit(f"{target.backend} has no {node.op} on {name}.")
    elif node.op == "Mod" and "float" in name and not node.attrs.get("fmod", 0):
        yield Limit("TensorRT's Mod takes floats only with fmod=1.")
    elif target.rtx and any(_is_int8_weight(tensor) for tensor in node.inputs) and not _needs_no_layer(node):
        yield Limit(f"{target.backend} takes an int8 constant only as the input of DequantizeLinear.")


def _is_int8_weight(tensor: gs.Tensor) -> bool:
    return type_name(tensor) == "int8" and constant_value(tensor) is not None


def _needs_no_layer(node: gs.Node) -> bool:
    """As for the `Identity` and `Cast` nodes that exporters leave after a zero point."""
    result = node.outputs[0]
    as_zero_point = all(reader.op in _QUANTISING and reader.inputs[0] is not result for reader in result.outputs)
    return node.op in ("Shape", "Size") or (node.op in ("Cast", "Identity") and bool(result.outputs) and as_zero_point)


def _is_stored(tensor: gs.Tensor) -> bool:
    """Whether these are a constant's values, rearranged. The parser reads a uint8 constant as int32."""
    return isinstance(skip_back(tensor, ("Gather", "Slice", "Transpose", *RESHAPES)), gs.Constant)


CHECKS: tuple[Check, ...] = (_foreign, _quantised, _uint8, _operand_types)

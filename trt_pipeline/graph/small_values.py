"""The values of small tensors that need no data: constants, shapes, and arithmetic on both.

A value that depends on a dynamic axis is an array of objects, each an int or a `Size`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph import sizes
from trt_pipeline.graph.sizes import Dim, Size
from trt_pipeline.shapes import Array

#: Room for a norm's scale or a mask, but not for a layer's weights.
MAX_ELEMENTS = 1 << 16

#: Operators that keep the elements and their order.
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else np.sign(a * b) * (abs(a) // abs(b)),
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *values: reduce(np.maximum, values),
    "Min": lambda *values: reduce(np.minimum, values),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def evaluate(node: gs.Node, inputs: Sequence[Array], shape: tuple[int, ...], dtype: Any) -> Array | None:
    """The node's only output, given its shape and type, if this module can work it out."""
    first = inputs[0]
    symbolic = any(value.dtype == object for value in inputs)
    result: Any = None
    if node.op in RESHAPES:
        result = first.reshape(shape)
    elif node.op in ("Cast", "CastLike"):
        result = first
    elif node.op == "Expand":
        result = np.broadcast_to(first, shape)
    elif node.op == "ConstantOfShape":
        result = np.full(shape, fill_value(node))
    elif node.op == "Concat":
        result = np.concatenate(inputs, node.attrs["axis"])
    elif node.op == "ReduceProd" and first.ndim == 1 and first.dtype.kind in "iO" and shape in ((), (1,)):
        result = np.full(shape, sizes.product(first.tolist()), object)
    elif node.op == "Transpose":
        result = first.transpose(node.attrs.get("perm"))
    elif node.op == "Where" and first.dtype != object:
        result = np.where(*inputs)
    elif node.op == "Gather" and inputs[1].dtype != object:
        result = np.take(first, inputs[1], node.attrs.get("axis", 0))
    elif node.op == "Slice" and len(inputs) > 2 and all(bound.dtype != object for bound in inputs[1:]):
        result = _slice(first, *(bound.tolist() for bound in inputs[1:]))
    elif node.op == "Mod" and not symbolic:
        with np.errstate(all="ignore"):
            result = np.fmod(first, inputs[1]) if node.attrs.get("fmod") else np.mod(first, inputs[1])
    elif symbolic and node.op == "Equal" and not _tidies_a_shape(node):
        result = None
    elif symbolic and node.op in _SYMBOLIC and len(inputs) == 2:
        result = np.frompyfunc(_SYMBOLIC[node.op], 2, 1)(*(value.astype(object) for value in inputs))
    elif not symbolic and node.op in ELEMENTWISE:
        with np.errstate(all="ignore"):
            result = ELEMENTWISE[node.op](*inputs)
    return None if result is None else settle(result, dtype)


def settle(values: Any, dtype: Any) -> Array | None:
    """An array of `dtype` if every element is known. Only integers can stay symbolic."""
    array = np.asarray(values)
    if array.dtype == object and any(item is None for item in array.flat):
        return None
    if array.dtype == object and any(isinstance(item, Size) for item in array.flat):
        return array if np.dtype(dtype) in (np.int32, np.int64) else None
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


def fill_value(node: gs.Node) -> Array:
    """What a `ConstantOfShape` node repeats."""
    value: Array = node.attrs["value"].values if "value" in node.attrs else np.zeros((), np.float32)
    return value.reshape(())


def _slice(x: Array, starts: list[int], ends: list[int], axes: Sequence[int] = (), steps: Sequence[int] = ()) -> Array:
    cuts = [slice(None)] * x.ndim
    for index, axis in enumerate(axes or range(len(starts))):
        cuts[axis] = slice(starts[index], ends[index], steps[index] if steps else 1)
    return x[tuple(cuts)]


def _tidies_a_shape(node: gs.Node) -> bool:
    """Whether an `Equal` only picks the sizes for an `Expand`. Other integers than sizes can well be -1."""
    readers = node.outputs[0].outputs
    users = {user.op for reader in readers for user in reader.outputs[0].outputs}
    return {reader.op for reader in readers} == {"Where"} and users == {"Expand"}


def _equal(left: Dim, right: Dim) -> bool | None:
    if left == right:
        return True
    known = [dim for dim in (left, right) if isinstance(dim, int)]
    return False if len(known) == 2 or any(dim < 0 for dim in known) else None


def _extreme(choose: Callable[[int, int], int], left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int):
        return choose(left, right)
    return left if left == right else sizes.opaque(choose.__name__, left, right)


_SYMBOLIC: dict[str, Callable[[Dim, Dim], object]] = {
    "Add": sizes.add,
    "Div": sizes.quotient,
    "Equal": _equal,
    "Max": lambda left, right: _extreme(max, left, right),
    "Min": lambda left, right: _extreme(min, left, right),
    "Mul": lambda left, right: sizes.product([left, right]),
    "Sub": sizes.subtract,
}

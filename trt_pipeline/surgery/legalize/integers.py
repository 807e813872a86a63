"""Narrow and unsigned integers, carried in the two integer types that TensorRT computes with."""

from __future__ import annotations

from typing import Any

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.shapes import Array

#: An int64 holds the bits of a uint64, so the upper half of that range is negative in it.
CARRIERS = {
    "int8": "int32",
    "uint8": "int32",
    "int16": "int32",
    "uint16": "int32",
    "uint32": "int64",
    "uint64": "int64",
}
SIGN_BIT = int(np.iinfo(np.int64).min)


def carrier(dtype: Any) -> np.dtype[Any]:
    name = np.dtype(dtype).name
    return np.dtype(CARRIERS.get(name, name))


def bits(dtype: Any) -> int:
    return int(np.dtype(dtype).itemsize) * 8


def bounds(dtype: Any) -> tuple[float, float]:
    """What no value of the type is below, and above."""
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.dtype(dtype).kind in "iu" else (-np.inf, np.inf)


def carried(x: Value) -> Value:
    return x.astype(carrier(x.dtype))


def modulo(x: Value, divisor: Value | Array | int) -> Value:
    """With the divisor's sign, as in Python."""
    return x.builder.op("Mod", x, x.builder.like(divisor, x))


def wrap(x: Value, dtype: Any) -> Value:
    """`x` after overflowing as `dtype` does, in that type's carrier."""
    if bits(dtype) < bits(x.dtype):
        lowest = int(np.iinfo(dtype).min)
        x = modulo(x - lowest, 1 << bits(dtype)) + lowest if lowest else modulo(x, 1 << bits(dtype))
    return x.astype(carrier(dtype))


def halve_unsigned(x: Value) -> Value:
    """A uint64 shifted right by one bit, which then fits its carrier."""
    half = (x - modulo(x, 2)) / 2
    return x.builder.where(x < 0, half - SIGN_BIT, half)

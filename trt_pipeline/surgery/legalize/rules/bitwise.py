"""And, or, xor and not, as arithmetic: bits `low` to `high` of x are `x mod 2^high - x mod 2^low`."""

from __future__ import annotations

import operator
from functools import reduce
from itertools import groupby

import numpy as np

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.legalize.integers import bits, carried, modulo, wrap
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    dtype, x = site.input(0).dtype, carried(site.input(0))
    if site.node.op == "BitwiseNot":
        site.replace(wrap(-1 - x, dtype).astype(dtype))
        return
    y, both = carried(site.input(1)), _and(site)
    result = {
        "BitwiseAnd": lambda: both,
        "BitwiseOr": lambda: x - both + y,
        "BitwiseXor": lambda: x - both + (y - both),
    }
    site.replace(result[site.node.op]().astype(dtype))


def _and(site: Site) -> Value:
    g, operands = site.g, [site.input(0), site.input(1)]
    width = bits(operands[0].dtype)
    for x, other in (operands, operands[::-1]):
        mask = site.known(other)
        if mask is not None and mask.size == 1 and mask.ndim <= site.rank(x):
            fields = [_field(carried(x), low, high, width) for low, high in _runs(int(mask.item()), width)]
            return reduce(operator.add, fields) if fields else carried(x) * 0
    x, y = (_each_bit(carried(operand), width) for operand in operands)
    shared = g.where(~x.equals(0), y, 0)
    while width := width // 2:  # ONNX Runtime's ReduceSum goes through a double, which would lose bits
        shared = shared[..., :width] + shared[..., width:]
    return g.squeeze(shared, -1)


def _each_bit(x: Value, width: int) -> Value:
    """Along a new last axis, each with its place value."""
    g = x.builder
    x = g.unsqueeze(x, -1)
    low_bits = g.concat([modulo(x, 1 << np.arange(width - 1)), _low_bits(x, width - 1), x], -1)
    return low_bits[..., 1:] - low_bits[..., :-1]


def _runs(mask: int, width: int) -> list[tuple[int, int]]:
    """Where each run of ones starts and stops."""
    runs = (list(run) for is_set, run in groupby(range(width), lambda bit: mask >> bit & 1) if is_set)
    return [(run[0], run[-1] + 1) for run in runs]


def _field(x: Value, low: int, high: int, width: int) -> Value:
    """The top bit takes the sign's extension with it."""
    upper = x if high == width else _low_bits(x, high)
    return upper - _low_bits(x, low) if low else upper


def _low_bits(x: Value, count: int) -> Value:
    if count < bits(x.dtype) - 1:
        return modulo(x, 1 << count)
    return x.builder.where(x < 0, x - int(np.iinfo(x.dtype).min), x)  # that power of two does not fit the type


RULE = Rule(
    ("BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
    rewrite,
    "became integer arithmetic",
    "a bitwise operator takes several operations for each bit, unless one operand is a single constant",
)

"""The operators that give another result when an int64 holds the bits of a uint64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.surgery.legalize.integers import SIGN_BIT, halve_unsigned

_ORDERING = """ArgMax ArgMin Clip Greater GreaterOrEqual Less LessOrEqual Max Min ReduceMax ReduceMin TopK"""


def compute(node: gs.Node, inputs: Sequence[Value | None], dtypes: Sequence[Any]) -> list[Value] | None:
    """`None` if the operator on int64 gives the right bits as it is."""
    x = inputs[0]
    assert x
    g = x.builder
    if node.op in _ORDERING.split():  # flipping the top bit turns one order into the other
        unsigned = [tensor.dtype == np.uint64 for tensor in node.inputs]
        flipped = [value + SIGN_BIT if value and flip else value for value, flip in zip(inputs, unsigned, strict=True)]
        results = zip(g.node(node.op, flipped, dtypes, **node.attrs), node.outputs, strict=True)
        return [value + SIGN_BIT if tensor.dtype == np.uint64 else value for value, tensor in results]
    if node.op in ("Div", "Mod") and inputs[1]:
        quotient = _divide(x, inputs[1])
        return [quotient if node.op == "Div" else x - quotient * inputs[1]]
    if node.op in ("Cast", "CastLike") and "float" in np.dtype(dtypes[0]).name:
        return [g.where(x < 0, halve_unsigned(x).astype(dtypes[0]) * 2, x.astype(dtypes[0]))]
    if node.op in ("Abs", "Sign"):
        return [x if node.op == "Abs" else (~x.equals(0)).astype(np.int64)]
    return None


def _divide(x: Value, divisor: Value) -> Value:
    """Dividing half of x, which fits, leaves the quotient short by at most 1."""
    estimate = x.builder.where(divisor > 0, halve_unsigned(x) / divisor * 2, 0)
    short = ~(x - estimate * divisor + SIGN_BIT < divisor + SIGN_BIT)
    return estimate + short.astype(np.int64)

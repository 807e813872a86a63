"""Reading the operands of Q/DQ nodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.lookups import producer
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Site


@dataclass(frozen=True)
class QuantParams:
    """The values that a quantised tensor can take: `(q - zero) * scale`."""

    scale: Value
    zero: Value | None
    axis: int = 1

    def dequantize(self, q: Value) -> Value:
        return q.builder.node("DequantizeLinear", [q, *self._operands], [self.scale.dtype], axis=self.axis)[0]

    def quantize(self, x: Value, dtype: Any) -> Value:
        zero = self.zero or x.builder.constant(0, dtype)
        return x.builder.node("QuantizeLinear", [x, self.scale, zero], [dtype], axis=self.axis)[0]

    @property
    def _operands(self) -> list[Value]:
        return [self.scale, self.zero] if self.zero else [self.scale]


def quantizer(site: Site) -> Site | None:
    """The Q node that feeds this DQ node, if one does."""
    node = producer(site.node.inputs[0])
    return site.at(node) if node is not None and node.op == "QuantizeLinear" else None


def stored_type(site: Site) -> Any:
    """The type of a Q or DQ node's quantised side."""
    if site.node.op == "DequantizeLinear":
        return np.dtype(site.input(0).dtype)
    if zero := site.optional(2):
        return np.dtype(zero.dtype)
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(site.attr("output_dtype") or onnx.TensorProto.UINT8))


def require_integers(site: Site) -> None:
    if "int" not in (name := stored_type(site).name):
        raise Declined(f"it is quantised to {name}")


def zero_point(site: Site) -> Array:
    return site.constant(2).astype(np.int64) if site.optional(2) else np.zeros(site.constant(1).shape, np.int64)


def spread(site: Site, parameter: Value) -> Value:
    """A scale or zero point, shaped to broadcast against the node's first input."""
    g, x = site.g, site.input(0)
    if site.shape(site.input(1)) in ((), (1,)):
        return g.reshape(parameter, [])
    axis = site.attr("axis", 1) % site.rank(x)
    if block := site.attr("block_size", 0):
        return g.op("Gather", parameter, g.constant(np.arange(site.size(x, axis)) // block, np.int64), axis=axis)
    return g.reshape(parameter, [-1] + [1] * (site.rank(x) - axis - 1))

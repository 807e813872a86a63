"""A convolution as a value, so that convolutions of one input can be scaled and added."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Value
from trt_pipeline.shapes import Array
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.optimize.rule import Survey

#: A sum may need this many times the multiplications of its terms, as 1x3 and 3x1 do in a 3x3 kernel.
_MOST_GROWTH = 1.5
#: FP16 rounds a normal number by at most 2^-11. Weights that it rounds by more have left its range.
_MOST_ROUNDING = 2.0**-10


@dataclass(frozen=True, eq=False)
class Convolution:
    #: `[filters, channels in a group, *taps]`, in float64 like the bias.
    kernel: Array
    bias: Array
    groups: int
    #: These have a number for each spatial axis.
    strides: Array
    dilations: Array
    pads_before: Array
    pads_after: Array

    @classmethod
    def of(cls, survey: Survey, node: gs.Node) -> Convolution | None:
        """`None` unless it is an FP32 `Conv` whose weights and padding are known."""
        if node.op != "Conv" or node.domain or not survey.is_fp32([node]):
            return None
        given = [survey.weight(tensor) for tensor in node.inputs[1:] if tensor.name]
        weights = [values.astype(np.float64) for values in given if values is not None]
        if len(weights) < len(given):
            return None
        kernel, bias = [*weights, np.zeros(len(weights[0]))][:2]
        rank = kernel.ndim - 2
        strides, dilations = (np.array(node.attrs.get(key, [1] * rank)) for key in ("strides", "dilations"))
        before, after = np.reshape(node.attrs.get("pads", [0, 0] * rank), (2, rank))
        found = cls(kernel, bias, node.attrs.get("group", 1), strides, dilations, before, after)
        if not (mode := node.attrs.get("auto_pad", "NOTSET")).startswith("SAME"):
            return found
        extent = survey.shape(node.inputs[0])[2:]
        if (strides > 1).any() and not (extent and all(isinstance(size, int) for size in extent)):
            return None
        left_over = (np.array(extent) - 1) % strides if (strides > 1).any() else 0
        total = np.maximum(found.spans - 1 - left_over, 0)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return replace(found, pads_before=before, pads_after=total - before)

    @classmethod
    def identity(cls, channels: int, rank: int) -> Convolution:
        ones, zeros = np.ones(rank, int), np.zeros(rank, int)
        return cls(np.ones((channels, 1, *ones)), np.zeros(channels), channels, ones, ones, zeros, zeros)

    @property
    def spans(self) -> Array:
        spans: Array = (np.array(self.kernel.shape[2:]) - 1) * self.dilations + 1
        return spans

    @property
    def geometry(self) -> tuple[int, ...]:
        """Convolutions with the same give results of one size, whatever the input's."""
        growth = self.pads_before + self.pads_after - self.spans
        return len(self.kernel), self.kernel.shape[1] * self.groups, *self.strides.tolist(), *growth.tolist()

    def scaled(self, scale: Array, shift: Array | float = 0.0) -> Convolution:
        """With each filter's result times `scale`, plus `shift`."""
        return replace(self, kernel=(self.kernel.T * scale).T, bias=self.bias * scale + shift)

    def __call__(self, x: Value) -> Value:
        g, kernel = x.builder, self.kernel.astype(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.linalg.norm(kernel.astype(np.float16) - kernel) <= _MOST_ROUNDING * np.linalg.norm(kernel):
                raise Declined("the new weights would be too small or too large for FP16")
        return g.op(
            "Conv",
            x,
            g.constant(kernel),
            g.constant(self.bias, np.float32),
            group=self.groups,
            kernel_shape=list(kernel.shape[2:]),
            strides=self.strides.tolist(),
            dilations=self.dilations.tolist(),
            pads=[*self.pads_before.tolist(), *self.pads_after.tolist()],
        )


def add(terms: Sequence[Convolution]) -> Convolution | None:
    """Their sum, for terms of one geometry. `None` if it would multiply too many zeros."""
    first, groups = terms[0], math.gcd(*(term.groups for term in terms))
    before = np.max([term.pads_before for term in terms], axis=0)
    starts = [before - term.pads_before for term in terms]
    gaps = [np.where(term.spans > 1, term.dilations, 0) for term in terms]
    dilations = np.maximum(np.gcd.reduce([*starts, *gaps]), 1)
    spans = np.max([start + term.spans for start, term in zip(starts, terms, strict=True)], axis=0)
    filters, channels = first.geometry[:2]
    shape = (filters, channels // groups, *((spans - 1) // dilations + 1))
    if math.prod(shape) > _MOST_GROWTH * sum(term.kernel.size for term in terms):
        return None

    kernel = np.zeros(shape)
    for start, term in zip(starts, terms, strict=True):
        steps = np.maximum(term.dilations // dilations, 1)
        taps = [*map(slice, start // dilations, (start + term.spans - 1) // dilations + 1, steps)]
        height, width = filters // term.groups, term.kernel.shape[1]
        for group in range(term.groups):
            rows, left = slice(group * height, (group + 1) * height), group * width % shape[1]
            kernel[(rows, slice(left, left + width), *taps)] += term.kernel[rows]
    after = first.pads_before + first.pads_after - first.spans + spans - before
    return Convolution(
        kernel, np.sum([term.bias for term in terms], axis=0), groups, first.strides, dilations, before, after
    )

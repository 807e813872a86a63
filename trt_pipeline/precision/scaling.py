"""Keeping a layer narrow although its input, weights or output are out of range.

A layer is linear, so `layer(x, w)` equals `layer(x * a, w * b) / (a * b)`. With powers of two this is exact,
and only two multiplications are left in FP32 rather than the layer and all its weights.
"""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import stored_weight
from trt_pipeline.graph.model import Model, all_graphs
from trt_pipeline.graph.weights import is_large
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.operators import data_inputs
from trt_pipeline.precision.ranges import Range, Ranges

_LINEAR_OPS = ("Conv", "ConvTranspose", "Gather", "Gemm", "MatMul")
#: Weights are scaled down no further than this peak, so that the small ones among them keep their digits.
_LEAST_WEIGHT_PEAK = 2.0**-4


def rescale_layers(model: Model, ranges: Ranges, narrow: Format, skip: Container[str]) -> dict[str, list[str]]:
    """Edit `model` and `ranges` in place. Returns the multiplications added, by the name of their layer."""
    added = {}
    scaled_weights: dict[tuple[str, float], gs.Constant] = {}
    for graph in list(all_graphs(model.graph)):
        for node in [node for node in graph.nodes if node.op in _LINEAR_OPS and node.name not in skip]:
            if factors := _choose_factors(node, ranges, narrow):
                count = len(graph.nodes)
                _rescale(Builder(model, f"{node.name}/rescale", graph), node, factors, ranges, scaled_weights)
                added[node.name] = [new.name for new in graph.nodes[count:]]
    if added:
        model.tidy()
    return added


def _choose_factors(node: gs.Node, ranges: Ranges, narrow: Format) -> list[float] | None:
    """A factor for each input, if the layer needs any and they bring everything into range."""
    tensors = list(data_inputs(node).values())
    fixed = [stored_weight(tensor) is not None for tensor in tensors]
    if node.op == "Gather":
        return _for_table(tensors[0], ranges, narrow) if fixed == [True] else None
    if sorted(fixed[:2]) != [False, True] or not all(fixed[2:]):
        return None
    peaks = [ranges.get(tensor.name, Range()).peak for tensor in tensors]
    data, weights = peaks[fixed.index(False)], peaks[fixed.index(True)]
    result = ranges.get(node.outputs[0].name, Range()).peak
    if all(map(narrow.fits, (data, weights, result))):
        return None

    for_data, for_weights = _into_range(data, narrow), _into_range(weights, narrow)
    rest = _into_range(result * for_data * for_weights, narrow)
    if _LEAST_WEIGHT_PEAK <= weights * for_weights * rest <= narrow.largest / narrow.headroom:
        for_weights *= rest
    else:
        for_data *= rest
    both = for_data * for_weights
    factors = [for_weights if constant else for_data for constant in fixed[:2]] + [both] * len(fixed[2:])
    scaled = [peak * factor for peak, factor in zip(peaks, factors, strict=True)]
    fits = all(map(narrow.fits, (*scaled[:2], result * both))) and not any(map(narrow.too_large, scaled))
    return factors if fits and all(map(_is_moderate, (*factors, both))) else None


def _for_table(table: gs.Tensor, ranges: Ranges, narrow: Format) -> list[float] | None:
    """A table without positive values may well be a mask, whose size is all that matters about it."""
    found, values = ranges[table.name], stored_weight(table)
    factor = _into_range(found.peak, narrow)
    is_table = values is not None and is_large(values) and found.high > 0
    return [factor] if is_table and factor != 1 and _is_moderate(factor) else None


def _into_range(peak: float, narrow: Format) -> float:
    if narrow.fits(peak):
        return 1.0
    target = narrow.largest / narrow.headroom if narrow.too_large(peak) else 1.0
    return float(2.0 ** math.floor(math.log2(target / peak)))


def _is_moderate(factor: float) -> bool:
    """Whether FP32 holds the factor, its inverse and their products."""
    return abs(math.log2(factor)) < 64


def _rescale(
    g: Builder,
    node: gs.Node,
    factors: list[float],
    ranges: Ranges,
    scaled_weights: dict[tuple[str, float], gs.Constant],
) -> None:
    def multiply(tensor: gs.Tensor, factor: float) -> Value:
        constant = g.constant(factor, np.float32)
        ranges[constant.tensor.name] = Range(factor, factor)
        return g.wrap(tensor) * constant

    for (index, tensor), factor in zip(data_inputs(node).items(), factors, strict=True):
        if factor == 1:
            continue
        if (values := stored_weight(tensor)) is None:
            node.inputs[index] = multiply(tensor, factor).tensor
        else:
            if (tensor.name, factor) not in scaled_weights:
                name = g.model.fresh_name(f"{tensor.name}/scaled")
                scaled_weights[tensor.name, factor] = gs.Constant(name, values * np.float32(factor))
            node.inputs[index] = scaled_weights[tensor.name, factor]
        ranges[node.inputs[index].name] = ranges[tensor.name].times(factor)

    if (both := math.prod(factors[:2])) != 1:
        result = node.outputs[0]
        node.outputs[0] = gs.Variable(g.model.fresh_name(f"{result.name}/scaled"), result.dtype, result.shape)
        ranges[node.outputs[0].name] = ranges[result.name].times(both)
        g.replace(result, multiply(node.outputs[0], 1 / both))

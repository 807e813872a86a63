"""The type of a state, which is the same going in and coming out."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import onnx_graphsurgeon as gs

from trt_pipeline.graph.flow import Flow
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.operators import is_fp32
from trt_pipeline.precision.ranges import Ranges
from trt_pipeline.records.signature import Signature


def in_place_updates(flow: Flow) -> list[gs.Node]:
    """TensorRT builds these only if they read the input itself, and so with no Cast on either side."""
    inputs = {tensor.name for tensor in flow.model.graph.inputs}
    return [node for node in flow.find("TensorScatter") if node.inputs[0].name in inputs]


def pairs(flow: Flow, signature: Signature) -> dict[str, str]:
    return {node.inputs[0].name: node.outputs[0].name for node in in_place_updates(flow)} | signature.state


def caches(flow: Flow, signature: Signature, ranges: Ranges, narrow: Format) -> Iterator[str]:
    """Those that fit the narrow type. A cache only stores what was computed once, so no error builds up in it, and
    in FP32 all of it would be cast twice at every step.
    """
    updated = {node.inputs[0].name for node in in_place_updates(flow)}
    for name, output in signature.state.items():
        is_cache = name in updated or signature.inputs[name].grows_along is not None
        fits = output in ranges and not (narrow.too_large(ranges[output].peak) or narrow.too_small(ranges[output].peak))
        if is_cache and fits and is_fp32(flow.model.tensor(name)):
            yield name


def with_other_sides(ends: Collection[str], flow: Flow, signature: Signature) -> set[str]:
    return {*ends, *(side for pair in pairs(flow, signature).items() if set(pair) & set(ends) for side in pair)}

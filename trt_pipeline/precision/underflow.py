"""Nodes that stay FP32 because a logarithm or a division later magnifies their smallest values.

A tensor's peak says nothing of these. A probability of 1e-9 rounds to 0 in FP16, which no sum would notice, but
its logarithm goes from -21 to minus infinity.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import onnx_graphsurgeon as gs

from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.walk import reachable, skip_back
from trt_pipeline.oracle.rounding import MOVING_OPS
from trt_pipeline.precision.magnitudes import Magnitudes
from trt_pipeline.precision.operators import EXPONENTIAL_OPS, data_inputs, is_fp32
from trt_pipeline.precision.structure import Pin

_PASSING_OPS = MOVING_OPS | {"Cast"}


def underflow_pins(magnitudes: Magnitudes) -> Iterator[Pin]:
    narrow = magnitudes.narrow
    for node in magnitudes.roles.flow.nodes:
        tensor = _magnified(node)
        if tensor is not None and _may_vanish(magnitudes, tensor):
            reason = f'{node.op} "{node.name}" magnifies values that may be too small for {narrow}'
            yield node, reason
            # A quotient of ordinary size has a numerator as small as its denominator.
            sources = [tensor, node.inputs[0]] if node.op == "Div" else [tensor]
            yield from ((source, reason) for source in _carriers(magnitudes, sources))


def _magnified(node: gs.Node) -> gs.Tensor | None:
    """The computed operand whose relative error reaches the result, however small the operand is."""
    if node.op == "Pow":
        exponent = constant_value(node.inputs[1])
        # A square root of the least FP16 number is as small as ordinary rounding. Lower powers are not.
        position = 0 if exponent is not None and (exponent < 0.5).any() else None
    else:
        position = {"Div": 1, "Log": 0, "Reciprocal": 0, "ReduceLogSum": 0}.get(node.op)
    tensor = None if position is None else node.inputs[position]
    return tensor if isinstance(tensor, gs.Variable) and is_fp32(tensor) else None


def _may_vanish(magnitudes: Magnitudes, tensor: gs.Tensor) -> bool:
    """Whether a tensor of one sign comes too near zero, or would with `headroom` times its exponent."""
    found, narrow = magnitudes.range(tensor), magnitudes.narrow
    if not found.seen or found.low < 0 < found.high:
        return False
    least = min(abs(found.low), abs(found.high))
    node = producer(skip_back(tensor, _PASSING_OPS))
    if node is not None and node.op in EXPONENTIAL_OPS and least < 1:
        return math.pow(least, narrow.headroom) < narrow.smallest
    return least < narrow.smallest * narrow.headroom


def _carriers(magnitudes: Magnitudes, tensors: list[gs.Tensor]) -> list[gs.Node]:
    """The nodes that write `tensors`, and those before them through which the small values come."""
    roles = magnitudes.roles

    def writers(sources: Iterable[gs.Tensor]) -> list[gs.Node]:
        return [roles.flow.writer[source.name] for source in sources if source.name in roles.flow.writer]

    def feeders(node: gs.Node) -> Iterator[gs.Node]:
        # Where a trained layer's terms cancel, rounding its input matters more than underflow. The search sees that.
        if node.op in EXPONENTIAL_OPS or (roles.is_learned(node) and magnitudes.range(node.outputs[0]).low < 0):
            return
        for source in data_inputs(node).values():
            for writer in writers([source]):
                if (node.op == "Sub" and writer.op in EXPONENTIAL_OPS) or _may_vanish(magnitudes, source):  # 1 - p
                    yield writer

    return list(reachable(writers(tensors), feeders))

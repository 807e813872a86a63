"""Operations along one axis that several rules need."""

from __future__ import annotations

from trt_pipeline.graph.builder import Value
from trt_pipeline.graph.operators import INT64_MAX


def cut(x: Value, axis: int, start: int, stop: int | None = None, step: int = 1) -> Value:
    g, end = x.builder, INT64_MAX if stop is None else stop
    return g.op("Slice", x, *(g.ints([number]) for number in (start, end, axis, step)))


def pad(x: Value, rank: int, axis: int, before: int, after: int, fill: float = 0) -> Value:
    if not before and not after:
        return x
    pads = [0] * 2 * rank
    pads[axis], pads[rank + axis] = before, after
    return x.builder.op("Pad", x, x.builder.ints(pads), x.builder.like(fill, x))


def move_axis(x: Value, rank: int, source: int, destination: int) -> Value:
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(destination % rank, source % rank)
    return x if order == sorted(order) else x.builder.transpose(x, order)


def stack(parts: list[Value], axis: int) -> Value:
    g = parts[0].builder
    return g.concat([g.unsqueeze(part, axis) for part in parts], axis)

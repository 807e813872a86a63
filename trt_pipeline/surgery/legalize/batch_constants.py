"""A constant that is reshaped or expanded to the batch's size only fits the batch that it was exported at."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import constant_value, producer
from trt_pipeline.graph.model import Model
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Evaluate


class BatchConstant(Record):
    tensor: str
    shape_tensor: str
    axis: int
    exported_batch: int


def free_constants(model: Model) -> Iterator[BatchConstant]:
    """Where every sample has the same part of the constant, keep one and expand it to the batch."""
    nodes = [
        (node, values)
        for node in model.graph.nodes
        if node.op in ("Expand", "Reshape") and producer(node.inputs[-1]) and len(node.inputs) == 2
        if (values := constant_value(node.inputs[0])) is not None and (node.op == "Reshape" or values.size > 1)
    ]
    if not nodes:
        return
    facts = Facts(model)
    batches = {shape[0] for tensor in model.graph.inputs if (shape := facts[tensor].shape)}
    for node, values in nodes:
        target = facts[node.inputs[1]].items or []
        free = [axis for axis, size in enumerate(target) if not isinstance(size, int) or size < 1]
        if len(free) != 1 or isinstance(target[free[0]], int) or target[free[0]] not in batches:
            continue
        axis, sizes = free[0], [size if isinstance(size, int) else -1 for size in target]
        if node.op == "Reshape" and values.size % -math.prod(sizes) == 0:
            values = values.reshape(sizes)
        elif node.op == "Expand" and len(sizes) - axis <= values.ndim <= len(sizes):
            values = values.reshape((1,) * (len(sizes) - values.ndim) + values.shape)
        else:
            continue
        one = values.take([0], axis)
        if (node.op == "Reshape" or values.shape[axis] > 1) and (values == one).all():
            g, result, shape = Builder(model, node.name), node.outputs[0], node.inputs[1]
            g.replace(result, g.expand(g.constant(one), g.wrap(shape)))
            yield BatchConstant(
                tensor=result.name, shape_tensor=shape.name, axis=axis, exported_batch=values.shape[axis]
            )


def at_any_batch(constants: Sequence[BatchConstant], before: Evaluate, feeds: Tensors) -> dict[str, Array]:
    """Each constant as the original computes it for its own batch, repeated for the batch in `feeds`."""
    known: dict[str, Array] = {}
    for constant in (constant for constant in constants if constant.tensor not in feeds):
        wanted = before({**feeds, **known}, [constant.shape_tensor])[constant.shape_tensor]
        exported = np.where(np.arange(len(wanted)) == constant.axis, constant.exported_batch, wanted)
        values = before({constant.shape_tensor: exported}, [constant.tensor])[constant.tensor]
        known[constant.tensor] = values.take(np.arange(wanted[constant.axis]), constant.axis, mode="wrap")
    return known

"""What rides along with the boxes, gathered for the survivors only."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import producer
from trt_pipeline.ops.nms.candidates import take_columns, take_rows


def rows_at(g: Builder, table: Value, index: Value) -> Value:
    """`table[b, index[b, k]]` in FP32, for a table `[B,N,W]`. One that has just been transposed is read before that."""
    node = producer(table.tensor)
    if node is not None and node.op == "Transpose" and node.attrs.get("perm") == [0, 2, 1]:
        table = g.wrap(node.inputs[0])
        return take_columns(g, table, index, g.size(table, 1)).astype(np.float32)
    return take_rows(g, table, index, g.size(table, 2)).astype(np.float32)


def draw_masks(g: Builder, coefficients: Value, prototypes: Value, boxes: Value, stride: tuple[float, float]) -> Value:
    """`[B,K,h,w]` from `[B,K,M]` and `[B,M,h,w]`, and 0 outside the boxes. `stride` is a mask pixel's size."""
    height, width = g.size(prototypes, 2), g.size(prototypes, 3)
    masks = g.reshape(coefficients @ g.reshape(prototypes.astype(np.float32), [0, 0, -1]), [0, 0, height, width])
    # A whole number is at least x just when it is at least x rounded up, and whole numbers are exact in any engine.
    edges = g.op("Ceil", boxes / (stride[::-1] * 2)).astype(np.int32)
    left, top, right, bottom = g.split(g.unsqueeze(edges, 3), [1, 1, 1, 1], axis=2)
    x, y = g.arange(width).astype(np.int32), g.unsqueeze(g.arange(height).astype(np.int32), 1)
    return g.where((~(x < left) & (x < right)) & (~(y < top) & (y < bottom)), masks, 0)

"""Two ways to decide which candidates survive. Each returns a `[B,K]` mask."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates
from trt_pipeline.ops.nms.settings import NmsSettings


def survive_by_matrix(g: Builder, candidates: Candidates, settings: NmsSettings, steps: int | None = None) -> Value:
    """Greedy NMS from fixed-shape operators.

    A box survives if no earlier survivor suppresses it. Applying that rule to all boxes at once settles at
    least one more link of every suppression chain each time, and its fixed point is the greedy result.
    A `Loop` runs until nothing changes; `steps` unrolls that many rounds instead.
    """
    threats = (pairwise_iou(g, candidates.boxes) > settings.iou_threshold) & follows(g, candidates.size)
    if not settings.class_agnostic:
        threats = threats & same_class(g, candidates.classes)
    matrix = threats.astype(np.float32)
    valid = g.unsqueeze(candidates.valid.astype(np.float32), 1)

    def step(alive: Value) -> Value:
        return (alive.builder.unsqueeze(count_marked(matrix, alive), 1) < 0.5).astype(np.float32) * valid

    alive = valid
    if steps is None:
        alive = repeat_until_stable(g, valid, step, candidates.size)
    for _ in range(steps or 0):
        alive = step(alive)
    return g.squeeze(alive, 1) > 0.5


def survive_by_operator(g: Builder, candidates: Candidates, settings: NmsSettings) -> Value:
    """Greedy NMS from ONNX's `NonMaxSuppression`."""
    # Ranks stand in for scores, so that ties and the threshold do not depend on the runtime.
    ranks = g.where(candidates.valid, g.constant(np.arange(candidates.size, 0, -1), np.float32), 0)
    if settings.class_agnostic:
        offered = g.unsqueeze(ranks, 1)
    else:
        offered = g.transpose(spread_over_classes(g, candidates, ranks, 0), [0, 2, 1])
    capped_later = settings.class_agnostic and settings.max_per_class is not None
    selected = g.op(
        "NonMaxSuppression",
        candidates.boxes,
        offered,
        g.ints([candidates.size if capped_later else min(settings.max_detections, candidates.size)]),
        g.constant([settings.iou_threshold], np.float32),
        g.constant([0.5], np.float32),
        dtype=np.int64,
    )
    image_and_row = g.op("Gather", selected, g.ints([0, 2]), axis=1)
    ones = g.expand(g.constant(1, np.float32), g.size(selected, 0))
    return g.op("ScatterND", ranks * 0, image_and_row, ones) > 0.5


def spread_over_classes(g: Builder, candidates: Candidates, values: Value, fill: float) -> Value:
    """`[B,K,C]` with each candidate's value in its own class's column, and `fill` elsewhere."""
    own = g.unsqueeze(candidates.classes, 2).equals(g.arange(candidates.class_count))
    return g.where(own, g.unsqueeze(values, 2), fill)


def pairwise_iou(g: Builder, boxes: Value) -> Value:
    """`[B,K,K]` from `[B,K,4]`. Two boxes without area give NaN, which is above no threshold."""
    x1, y1, x2, y2 = g.split(boxes, [1, 1, 1, 1], axis=2)

    def across(column: Value) -> Value:
        return g.transpose(column, [0, 2, 1])

    def extent_and_overlap(start: Value, end: Value) -> tuple[Value, Value]:
        low, high = g.minimum(start, end), g.maximum(start, end)
        return high - low, g.op("Relu", g.minimum(high, across(high)) - g.maximum(low, across(low)))

    (width, shared_width), (height, shared_height) = extent_and_overlap(x1, x2), extent_and_overlap(y1, y2)
    area, shared = width * height, shared_width * shared_height
    return shared / (area + across(area) - shared)


def count_marked(matrix: Value, marks: Value) -> Value:
    """`[B,K]` from a 0/1 `[B,K,K]` and `[B,1,K]`. Not a MatMul, which TensorRT-RTX lacks in FP32 on Turing."""
    return marks.builder.reduce("Sum", marks * matrix, 2)


def follows(g: Builder, size: int) -> Value:
    """`[K,K]`: whether the row's candidate comes after the column's."""
    positions = np.arange(size, dtype=np.float32)
    return g.constant(positions[:, None]) > g.constant(positions[None, :])


def same_class(g: Builder, classes: Value) -> Value:
    narrow = classes.astype(np.int32)
    return g.unsqueeze(narrow, 2).equals(g.unsqueeze(narrow, 1))


def repeat_until_stable(g: Builder, start: Value, step: Callable[[Value], Value], limit: int) -> Value:
    """Apply `step` to a rank-3 float tensor until it stops changing, at most `limit` times."""

    def variable(name: str, dtype: type, shape: list[int | None]) -> gs.Variable:
        return gs.Variable(g.model.fresh_name(f"{g.scope}/loop/{name}"), np.dtype(dtype), shape)

    state = variable("state", np.float32, [None] * 3)
    inputs = [variable("round", np.int64, []), variable("running", np.bool_, []), state]
    body = gs.Graph(inputs=inputs, name="until_stable")
    inner = Builder(g.model, f"{g.scope}/loop", body)
    updated = step(inner.wrap(state))
    changed = inner.reduce("Max", inner.op("Abs", updated - inner.wrap(state)), 0, 1, 2) > 0
    changed.tensor.shape, updated.tensor.shape = [], [None] * 3
    body.outputs = [changed.tensor, updated.tensor]
    return g.op("Loop", g.ints(limit), g.constant(True), start, dtype=np.float32, body=body)

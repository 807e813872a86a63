"""Ways to decide which candidates survive. Each returns a `[B,K]` mask."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates
from trt_pipeline.ops.nms.overlap import pairwise_iou, pairwise_probiou
from trt_pipeline.ops.nms.settings import NmsSettings

#: Each look at whether the result has settled makes the GPU wait for the host, so rounds come in runs.
FIRST_ROUNDS, LATER_ROUNDS = 5, 3

Step = Callable[[Value], Value]


def survive_by_matrix(g: Builder, candidates: Candidates, settings: NmsSettings, steps: int | None = None) -> Value:
    """Greedy NMS from fixed-shape operators.

    A box survives if no earlier survivor suppresses it. Applying that rule to all boxes at once settles at
    least one more link of every suppression chain each time, and its fixed point is the greedy result.
    A `Loop` takes over if the first rounds have not reached it; `steps` is a fixed number of rounds instead.
    """
    step, valid = _rule(g, pairwise_iou(g, candidates.boxes), candidates, settings)
    before, alive = _repeat(step, valid, steps or FIRST_ROUNDS)
    if steps is None:
        alive = _until_stable(g, step, alive, _differ(before, alive), candidates.size)
    return g.squeeze(alive, 1) > 0.5


def survive_rotated(g: Builder, candidates: Candidates, angles: Value, settings: NmsSettings) -> Value:
    """Ultralytics' rule for rotated boxes, which is one round of the above, by ProbIoU. `angles` is `[B,N]`."""
    angles = g.take_along(angles, candidates.sources, 1)
    step, valid = _rule(g, pairwise_probiou(g, candidates.boxes, angles), candidates, settings)
    return g.squeeze(step(valid), 1) > 0.5


def survive_by_operator(g: Builder, candidates: Candidates, settings: NmsSettings) -> Value:
    """Greedy NMS from ONNX's `NonMaxSuppression`."""
    scores = ranks(g, candidates.valid, candidates.size)
    if settings.class_agnostic:
        offered = g.unsqueeze(scores, 1)
    else:
        offered = g.transpose(spread_over_classes(g, candidates, scores), [0, 2, 1])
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
    return g.op("ScatterND", scores * 0, image_and_row, ones) > 0.5


def ranks(g: Builder, marked: Value, size: int) -> Value:
    """From `size` down to 1, and 0 where not `marked`. As scores, they leave a runtime no ties or thresholds."""
    return g.where(marked, g.constant(np.arange(size, 0, -1), np.float32), 0)


def spread_over_classes(g: Builder, candidates: Candidates, values: Value) -> Value:
    """`[B,K,C]` with each candidate's value in its own class's column, and 0 elsewhere."""
    own = g.unsqueeze(candidates.classes, 2).equals(g.arange(candidates.class_count))
    return g.where(own, g.unsqueeze(values, 2), 0)


def follows(g: Builder, size: int) -> Value:
    """`[K,K]`: whether the row's candidate comes after the column's."""
    positions = np.arange(size, dtype=np.float32)
    return g.constant(positions[:, None]) > g.constant(positions[None, :])


def same_class(g: Builder, classes: Value) -> Value:
    narrow = classes.astype(np.int32)
    return g.unsqueeze(narrow, 2).equals(g.unsqueeze(narrow, 1))


def _rule(g: Builder, overlap: Value, candidates: Candidates, settings: NmsSettings) -> tuple[Step, Value]:
    """One round, from those alive to those alive after it, and the start. All are 0 or 1, as `[B,1,K]`."""
    threats = (overlap > settings.iou_threshold) & follows(g, candidates.size)
    if not settings.class_agnostic:
        threats = threats & same_class(g, candidates.classes)
    valid = g.unsqueeze(candidates.valid.astype(np.float32), 1)

    def step(alive: Value) -> Value:
        # `And` reads the matrix at a byte an entry. A product would have TensorRT keep it as floats.
        inner = alive.builder
        struck = inner.reduce("Max", ((alive > 0.5) & threats).astype(np.float32), 2)
        return (1 - inner.unsqueeze(struck, 1)) * valid

    return step, valid


def _repeat(step: Step, state: Value, rounds: int) -> tuple[Value, Value]:
    """The states before and after the last round."""
    for _ in range(rounds - 1):
        state = step(state)
    return state, step(state)


def _differ(before: Value, after: Value) -> Value:
    g = after.builder
    return g.reduce("Max", g.op("Abs", after - before), 0, 1, 2) > 0


def _until_stable(g: Builder, step: Step, start: Value, unsettled: Value, limit: int) -> Value:
    def variable(name: str, dtype: type, shape: list[int | None]) -> gs.Variable:
        return gs.Variable(g.model.fresh_name(f"{g.scope}/loop/{name}"), np.dtype(dtype), shape)

    state = variable("state", np.float32, [None] * 3)
    inputs = [variable("round", np.int64, []), variable("running", np.bool_, []), state]
    body = gs.Graph(inputs=inputs, name="until_stable")
    before, after = _repeat(step, Builder(g.model, f"{g.scope}/loop", body).wrap(state), LATER_ROUNDS)
    changed = _differ(before, after)
    changed.tensor.shape, after.tensor.shape = [], [None] * 3
    body.outputs = [changed.tensor, after.tensor]
    return g.op("Loop", g.ints(limit), unsettled, start, dtype=np.float32, body=body)

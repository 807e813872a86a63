"""Ways to decide which candidates survive. Each returns a `[B,K]` mask."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates
from trt_pipeline.ops.nms.loop import any_image, repeat_while
from trt_pipeline.ops.nms.overlap import Shapes, overlaps
from trt_pipeline.ops.nms.settings import NmsSettings

#: Each look at whether the result has settled makes the GPU wait for the host, so rounds come in runs.
FIRST_ROUNDS, LATER_ROUNDS = 5, 3

Step = Callable[[Value], Value]


def survive_by_matrix(g: Builder, candidates: Candidates, settings: NmsSettings) -> Value:
    """Greedy NMS from fixed-shape operators.

    A box survives if no earlier survivor suppresses it. Applying that rule to all boxes at once settles at
    least one more link of every suppression chain each time, and its fixed point is the greedy result.
    A `Loop` takes over if the first rounds have not reached it.
    """
    step, valid = _rule(g, candidates, None, settings)

    def later_rounds(inner: Builder, _: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        alive, changed = _repeat(step, state[0], LATER_ROUNDS)
        return any_image(changed), [alive]

    alive, changed = _repeat(step, valid, FIRST_ROUNDS)
    (alive,) = repeat_while(g, any_image(changed), [(alive, 3)], later_rounds, candidates.size)
    return _as_mask(alive)


def survive_unrolled(g: Builder, candidates: Candidates, settings: NmsSettings, rounds: int) -> Value:
    """Without a `Loop`, and so exact only for chains of up to `rounds + 1` boxes."""
    return _as_mask(_repeat(*_rule(g, candidates, None, settings), rounds)[0])


def survive_so_far(g: Builder, candidates: Candidates, settings: NmsSettings) -> tuple[Value, Value]:
    """The survivors after the first rounds, and where the last one changed them. They are right up to there.

    A `Loop` of a fixed length never waits for the host, and the plan holds its kernels only once.
    """
    step, valid = _rule(g, candidates, None, settings)

    def one_round(inner: Builder, _: Value, state: list[Value]) -> tuple[None, list[Value]]:
        return None, [step(state[0]), inner.op("Identity", state[0])]

    start = [(step(valid), 3)] * 2
    after, before = repeat_while(g, g.constant(True), start, one_round, FIRST_ROUNDS - 1)
    return _as_mask(after), _as_mask(g.op("Abs", after - before))


def survive_rotated(g: Builder, candidates: Candidates, angles: Value, settings: NmsSettings) -> Value:
    """Ultralytics' rule for rotated boxes, which is one round of the greedy one, by ProbIoU. `angles` is `[B,N]`."""
    step, valid = _rule(g, candidates, angles, settings)
    return _as_mask(step(valid))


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


def follows(g: Builder, candidates: Candidates) -> Value:
    """`[B,K,K]`: whether the row's candidate comes after the column's, which is valid.

    It depends on the data so that TensorRT does not fold it, and store the whole triangle in the plan.
    """
    rank = ranks(g, candidates.valid, candidates.size)
    return g.unsqueeze(rank, 2) < g.unsqueeze(rank, 1)


def same_class(g: Builder, rows: Value, columns: Value) -> Value:
    return g.unsqueeze(rows.astype(np.int32), 2).equals(g.unsqueeze(columns.astype(np.int32), 1))


def _rule(g: Builder, candidates: Candidates, angles: Value | None, settings: NmsSettings) -> tuple[Step, Value]:
    """One round, from those alive to those alive after it, and the start. All are 0 or 1, as `[B,1,K]`."""
    shapes = Shapes.of(g, candidates, angles)
    threats = (overlaps(g, shapes, shapes) > settings.iou_threshold) & follows(g, candidates)
    if not settings.class_agnostic:
        threats = threats & same_class(g, candidates.classes, candidates.classes)
    valid = g.unsqueeze(candidates.valid.astype(np.float32), 1)

    def step(alive: Value) -> Value:
        # `And` reads the matrix at a byte an entry. A product would have TensorRT keep it as floats.
        inner = alive.builder
        struck = inner.reduce("Max", ((alive > 0.5) & threats).astype(np.float32), 2)
        return (1 - inner.unsqueeze(struck, 1)) * valid

    return step, valid


def _repeat(step: Step, state: Value, rounds: int) -> tuple[Value, Value]:
    """The state after the last round, and `[B,K]`: where that round changed it."""
    for _ in range(rounds - 1):
        state = step(state)
    after = step(state)
    return after, _as_mask(after.builder.op("Abs", after - state))


def _as_mask(state: Value) -> Value:
    return state.builder.squeeze(state, 1) > 0.5

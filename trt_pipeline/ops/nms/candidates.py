"""Picking the few boxes that matter before any per-class work is done."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.settings import NmsSettings


@dataclass(frozen=True)
class Scores:
    """Class scores in factors, so that only the chosen rows are ever multiplied or transposed."""

    values: Value
    #: 2 for `[B,N,C]`, 1 for `[B,C,N]`.
    class_axis: int = 2
    #: `[B,N,1]` and never negative, so that it cannot change which class is best.
    objectness: Value | None = None

    @property
    def box_axis(self) -> int:
        return 3 - self.class_axis


@dataclass(frozen=True)
class Candidates:
    """A fixed number of rows for each image, best first."""

    boxes: Value  # [B,K,4]
    scores: Value  # [B,K]
    classes: Value  # [B,K], int64
    valid: Value  # [B,K], bool
    size: int  # K
    class_count: Value  # [1]


def pick_candidates(g: Builder, boxes: Value, scores: Scores, settings: NmsSettings) -> Candidates:
    """`boxes` is `[B,N,4]`, or `[B,N,C,4]` with a box for each class."""
    total, classes_known = (static_size(scores.values.tensor, axis) for axis in (scores.box_axis, scores.class_axis))
    box_count = min(total or settings.max_candidates, settings.max_candidates)
    class_count = g.size(scores.values, scores.class_axis)

    best = g.reduce("Max", scores.values, scores.class_axis)
    if scores.objectness is not None:
        best = best * g.squeeze(scores.objectness, 2)
    best = _eligible(g, best, settings)
    if total is None:  # there may be fewer boxes than TopK asks for
        best = g.op("Pad", best, g.ints([0, 0, 0, box_count]), g.constant(-np.inf, np.float32))
    best, index = g.top_k(best, box_count)

    if settings.multi_label:
        # The best pairs all belong to the best boxes. Those go back into index order, which settles ties.
        _, order = g.top_k(index.astype(np.float32), box_count, largest=False)
        best, index = g.take_along(best, order, 1), g.take_along(index, order, 1)
    real = best > -np.inf
    index = g.where(real, index, 0)
    rows = _score_rows(g, scores, index, class_count)

    size = box_count
    if settings.multi_label:
        pairs = g.reshape(g.where(g.unsqueeze(real, 2), _eligible(g, rows, settings), -np.inf), [0, -1])
        size = min(settings.max_candidates, box_count * (classes_known or settings.max_candidates))
        if classes_known is None and size > box_count:
            pairs = g.op("Pad", pairs, g.ints([0, 0, 0, size]), g.constant(-np.inf, np.float32))
        best, pair = g.top_k(pairs, size)
        real = best > -np.inf
        pair = g.where(real, pair, 0)
        row = pair / class_count
        index, classes = g.take_along(index, row, 1), pair - row * class_count
    else:
        classes = g.op("ArgMax", rows, dtype=np.int64, axis=2, keepdims=0)

    if boxes.tensor.shape is not None and len(boxes.tensor.shape) == 4:
        per_box = g.size(boxes, 2)
        index = index * per_box + g.where(classes < per_box, classes, 0)
        boxes = g.reshape(boxes, [0, -1, 4])
    return Candidates(take_rows(g, boxes, index, 4), best, classes, real, size, class_count)


def to_corners(g: Builder, boxes: Value) -> Value:
    """From centre x, centre y, width and height."""
    centre, size = g.split(boxes, [2, 2], axis=-1)
    half = size / 2
    return g.concat([centre - half, centre + half], axis=-1)


def take_rows(g: Builder, table: Value, index: Value, width: Value | int) -> Value:
    """`table[b, index[b, k], :]`, for a table that is `width` wide."""
    return g.take_along(table, g.expand(g.unsqueeze(index, 2), [1, 1, width]), 1)


def _eligible(g: Builder, scores: Value, settings: NmsSettings) -> Value:
    """Scores that miss the threshold, and NaN, become minus infinity."""
    return g.where(scores > settings.score_threshold, scores, -np.inf)


def _score_rows(g: Builder, scores: Scores, index: Value, class_count: Value) -> Value:
    """The finished scores `[B,K,C]` of the chosen boxes."""
    if scores.class_axis == 2:
        rows = take_rows(g, scores.values, index, class_count)
    else:
        columns = g.take_along(scores.values, g.expand(g.unsqueeze(index, 1), [1, class_count, 1]), 2)
        rows = g.transpose(columns, [0, 2, 1])
    return rows if scores.objectness is None else rows * take_rows(g, scores.objectness, index, 1)

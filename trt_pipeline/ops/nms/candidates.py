"""Picking the few boxes that matter before any per-class work is done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.settings import NmsSettings


@dataclass(frozen=True)
class Scores:
    values: Value
    #: 2 for `[B,N,C]`, 1 for `[B,C,N]`. Only the chosen rows are ever transposed.
    class_axis: int = 2


@dataclass(frozen=True)
class Predictions:
    """Each box's best score, and ways to get the rest for chosen boxes only.

    Those add their nodes to the graph that the indices are in, which may be a loop's body.
    """

    best: Value  # [B,N]
    #: From box indices `[B,K]` to their scores `[B,K,C]`.
    scores_at: Callable[[Value], Value]
    #: From box indices and classes, both `[B,K]`, to corners `[B,K,4]`.
    boxes_at: Callable[[Value, Value], Value]
    class_count: Value  # [1]
    #: N and C, where they are fixed.
    fixed_boxes: int | None
    fixed_classes: int | None

    def fit_in(self, rows: int, settings: NmsSettings) -> bool:
        """Whether there can never be more candidates than that."""
        per_box = self.fixed_classes if settings.multi_label else 1
        return bool(self.fixed_boxes and per_box and self.fixed_boxes * per_box <= rows)


@dataclass(frozen=True)
class Candidates:
    """A fixed number of rows for each image, best first."""

    boxes: Value  # [B,K,4]
    scores: Value  # [B,K]
    classes: Value  # [B,K], int64
    #: Each candidate's index among the N boxes.
    sources: Value  # [B,K], int64
    valid: Value  # [B,K], bool
    size: int  # K
    class_count: Value  # [1]


def pick_candidates(g: Builder, boxes: Value, scores: Scores, settings: NmsSettings, limit: int) -> Candidates:
    return pick_best(g, pair_predictions(g, boxes, scores), settings, limit)


def pair_predictions(g: Builder, boxes: Value, scores: Scores) -> Predictions:
    """`boxes` is `[B,N,4]`, or `[B,N,C,4]` with a box for each class."""
    values, class_axis = scores.values, scores.class_axis
    class_count = g.size(values, class_axis)

    def scores_at(index: Value) -> Value:
        return (take_rows if class_axis == 2 else take_columns)(index.builder, values, index, class_count)

    def boxes_at(index: Value, classes: Value) -> Value:
        g = index.builder
        if boxes.tensor.shape is None or len(boxes.tensor.shape) == 3:
            return take_rows(g, boxes, index, 4)
        per_box = g.size(boxes, 2)
        return take_rows(g, g.reshape(boxes, [0, -1, 4]), index * per_box + g.where(classes < per_box, classes, 0), 4)

    fixed = (static_size(values.tensor, axis) for axis in (3 - class_axis, class_axis))
    return Predictions(g.reduce("Max", values, class_axis), scores_at, boxes_at, class_count, *fixed)


def pick_best(g: Builder, predictions: Predictions, settings: NmsSettings, limit: int) -> Candidates:
    class_count = predictions.class_count
    size = min(predictions.fixed_boxes or limit, limit)
    best, index = _top(g, eligible(g, predictions.best, settings), size, enough=bool(predictions.fixed_boxes))
    if settings.multi_label:
        # The best pairs all belong to the best boxes. Those go back into index order, which settles ties.
        _, order = g.top_k(index.astype(np.float32), size, largest=False)
        best, index = g.take_along(best, order, 1), g.take_along(index, order, 1)
    rows = predictions.scores_at(index)

    if settings.multi_label:
        pairs = g.where(g.unsqueeze(best > -np.inf, 2), eligible(g, rows, settings), -np.inf)
        size = min(limit, size * (predictions.fixed_classes or limit))
        best, pair = _top(g, g.reshape(pairs, [0, -1]), size, enough=bool(predictions.fixed_classes))
        row = pair / class_count
        index, classes = g.take_along(index, row, 1), pair - row * class_count
    else:
        classes = g.op("ArgMax", rows, dtype=np.int64, axis=2, keepdims=0)
    return Candidates(predictions.boxes_at(index, classes), best, classes, index, best > -np.inf, size, class_count)


def to_corners(g: Builder, boxes: Value) -> Value:
    """From centre x, centre y, width and height."""
    centre, size = g.split(boxes, [2, 2], axis=-1)
    half = size / 2
    return g.concat([centre - half, centre + half], axis=-1)


def take_rows(g: Builder, table: Value, index: Value, width: Value | int) -> Value:
    """`table[b, index[b, k], :width]`."""
    return g.take_along(table, g.expand(g.unsqueeze(index, 2), [1, 1, width]), 1)


def take_columns(g: Builder, table: Value, index: Value, height: Value | int) -> Value:
    """`table[b, :height, index[b, k]]`, as `[B,K,height]`."""
    return g.transpose(g.take_along(table, g.expand(g.unsqueeze(index, 1), [1, height, 1]), 2), [0, 2, 1])


def eligible(g: Builder, scores: Value, settings: NmsSettings) -> Value:
    """Scores that miss the threshold, and NaN, become minus infinity."""
    return g.where(scores > settings.score_threshold, scores, -np.inf)


def _top(g: Builder, scores: Value, count: int, enough: bool) -> tuple[Value, Value]:
    """TopK that also works when there may not be `enough` scores. Rows to spare then point at the first box."""
    if enough:
        return g.top_k(scores, count)
    best, index = g.top_k(g.op("Pad", scores, g.ints([0, 0, 0, count]), g.constant(-np.inf, np.float32)), count)
    return best, g.where(best > -np.inf, index, 0)

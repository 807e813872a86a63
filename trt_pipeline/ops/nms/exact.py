"""Greedy NMS over every pair of box and class, however many of the best are suppressed.

The best thousand or so pairs nearly always fill the output, so they go through the fixed-shape NMS first. If
they do not, and more are waiting, a `Loop` starts again and takes one detection from every image each round:
the best score left, whose rivals it then strikes out. That needs a round for each output row, and memory in
proportion to the scores alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.candidates import Scores, eligible, pair_predictions, pick_best, take_rows
from trt_pipeline.ops.nms.loop import any_image, repeat_while
from trt_pipeline.ops.nms.packing import pack_with_sources
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix


def shortlist_size(max_detections: int) -> int:
    """How many candidates usually settle the result, while their square is still a small matrix."""
    return min(max(1024, 2 * max_detections), 2048)


def exact_nms(g: Builder, boxes: Value, scores: Value, settings: NmsSettings) -> list[Value]:
    """Padded counts, boxes, scores and classes from `[B,N,4]` or `[B,N,q,4]`, and `[B,N,C]`.

    Every box offers every class. No candidate is left out.
    """
    return exact_with_sources(g, boxes, scores, settings)[:4]


def exact_with_sources(g: Builder, boxes: Value, scores: Value, settings: NmsSettings) -> list[Value]:
    """The same, and then each row's index among the N boxes."""
    settings = replace(settings, multi_label=True)
    predictions = pair_predictions(g, boxes, Scores(scores))
    size = shortlist_size(settings.max_detections)
    shortlist = pick_best(g, predictions, settings, size)
    found = pack_with_sources(g, shortlist, survive_by_matrix(g, shortlist, settings), settings)
    if predictions.fit_in(size, settings):
        return found

    most, table = settings.most_detections(predictions.fixed_classes), _lay_out(g, boxes)
    unsettled = (found[0] < most) & shortlist.valid[:, -1:]

    def step(inner: Builder, row: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        any_left, *after = _take_best(inner, table, row, state, settings)
        return any_image(any_left & unsettled), after

    # The outputs so far are right as far as they go.
    start = [(eligible(g, scores, settings), 3), *zip(found, (2, 3, 2, 2, 2), strict=True)]
    return repeat_while(g, any_image(unsettled), start, step, most)[1:]


@dataclass(frozen=True)
class _Table:
    boxes: Value  # [B,N,q,4]
    extents: list[Value]
    #: Whether q is known to be 1.
    shared: bool


def _take_best(g: Builder, table: _Table, row: Value, state: Sequence[Value], settings: NmsSettings) -> list[Value]:
    """One round: whether each image had a score left, and the state after taking it."""
    remaining, counts, boxes, scores, classes, sources = state
    class_count, per_box = g.size(remaining, 2), g.size(table.boxes, 2)
    flat = g.reshape(remaining, [0, -1])
    pair = g.op("ArgMax", flat, dtype=np.int64, axis=1, keepdims=1)
    score = g.take_along(flat, pair, 1)
    found = score > -np.inf
    index = pair / class_count
    label = pair - index * class_count
    column = g.where(label < per_box, label, 0)
    box = take_rows(g, g.reshape(table.boxes, [0, -1, 4]), index * per_box + column, 4)

    rows = g.constant(np.arange(settings.max_detections), np.int32)
    row, narrow_label = row.astype(np.int32), label.astype(np.int32)
    slot = found & rows.equals(row)
    counts = g.where(found & (counts < row + 1), row + 1, counts)
    boxes = g.where(g.unsqueeze(slot, 2), box, boxes)
    scores, classes = g.where(slot, score, scores), g.where(slot, narrow_label, classes)
    sources = g.where(slot, index.astype(np.int32), sources)

    struck = _overlaps(g, table, box, None if settings.class_agnostic else column) > settings.iou_threshold
    # A box without area does not overlap even itself, so the one just taken is struck out by its index.
    closed = g.unsqueeze(g.arange(g.size(remaining, 1)).equals(index), 2)
    if settings.max_per_class is not None:
        earlier = g.reduce("Sum", (classes.equals(narrow_label) & (rows < row)).astype(np.int32), 1)
        closed = closed | g.unsqueeze(earlier + 2 > settings.max_per_class, 1, 2)
    own_class = g.unsqueeze(g.arange(class_count).equals(label), 1)
    gone = struck | (closed & own_class) if settings.class_agnostic else (struck | closed) & own_class
    remaining = g.where(gone, g.constant(-np.inf, np.float32), remaining)
    return [found, remaining, counts, boxes, scores, classes, sources]


def _lay_out(g: Builder, boxes: Value) -> _Table:
    """Done once, outside the loop, with the boxes last so that each round works on long runs of memory."""
    per_box = static_size(boxes.tensor, 2) if len(boxes.tensor.shape or ()) == 4 else 1
    boxes = g.reshape(boxes, [0, 0, -1, 4])
    return _Table(boxes, _extents(g, g.transpose(boxes, [0, 2, 3, 1])), shared=per_box == 1)


def _extents(g: Builder, corners: Value) -> list[Value]:
    """Low corners, high corners and areas, from `[B,q,4,N]`."""
    first, second = g.split(corners, [2, 2], axis=2)
    lows, highs = g.minimum(first, second), g.maximum(first, second)
    return [lows, highs, _product(g, highs - lows)]


def _overlaps(g: Builder, table: _Table, box: Value, column: Value | None) -> Value:
    """The IoU of each image's `box` with all of its boxes, `[B,N,q]`, or with those of one `column`, `[B,N,1]`."""
    parts = [g.wrap(part.tensor) for part in table.extents]
    if column is not None and not table.shared:
        rows = g.unsqueeze(g.arange(g.size(column, 0)), 1) * g.size(table.boxes, 2) + column
        flat = (g.reshape(part, [-1, width, g.size(part, 3)]) for part, width in zip(parts, (2, 2, 1), strict=True))
        parts = [g.op("Gather", part, rows) for part in flat]
    (lows, highs, areas), (low, high, area) = parts, _extents(g, g.unsqueeze(box, 3))
    shared = _product(g, g.op("Relu", g.minimum(highs, high) - g.maximum(lows, low)))
    return g.transpose(g.squeeze(shared / (areas + area - shared), 2), [0, 2, 1])


def _product(g: Builder, sides: Value) -> Value:
    height, width = g.split(sides, [1, 1], axis=2)
    return height * width

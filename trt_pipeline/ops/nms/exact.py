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
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.candidates import Scores, pick_candidates, take_rows
from trt_pipeline.ops.nms.packing import pack_padded
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix


def shortlist_size(max_detections: int) -> int:
    """A `max_candidates` that usually settles the result, and whose square is still a small matrix."""
    return min(max(1024, 2 * max_detections), 2048)


def exact_nms(g: Builder, boxes: Value, scores: Value, settings: NmsSettings) -> list[Value]:
    """Padded counts, boxes, scores and classes from `[B,N,4]` or `[B,N,q,4]`, and `[B,N,C]`.

    Every box offers every class. `max_candidates` only says how many pairs are tried first.
    """
    settings = replace(settings, multi_label=True)
    shortlist = pick_candidates(g, boxes, Scores(scores), settings)
    found = pack_padded(g, shortlist, survive_by_matrix(g, shortlist, settings), settings)
    box_count, class_count = static_size(scores.tensor, 1), static_size(scores.tensor, 2)
    if box_count and class_count and box_count * class_count <= shortlist.size:
        return found

    most = settings.max_detections
    if settings.max_per_class and class_count:
        most = min(most, settings.max_per_class * class_count)
    unsettled = (found[0] < most) & shortlist.valid[:, -1:]
    table = g.reshape(boxes, [0, 0, -1, 4])
    remaining = g.where(scores > settings.score_threshold, scores, -np.inf)
    return _one_at_a_time(g, table, [remaining, *found], unsettled, most, settings)


@dataclass(frozen=True)
class _Extents:
    """Boxes as the intervals that they cover on each of the two axes."""

    lows: list[Value]
    highs: list[Value]
    area: Value


def _one_at_a_time(
    g: Builder, table: Value, start: Sequence[Value], unsettled: Value, rounds: int, settings: NmsSettings
) -> list[Value]:
    """`start` is the scores that remain, then the four outputs so far, which are right as far as they go."""

    def variable(name: str, dtype: np.dtype[np.generic] | type, rank: int) -> gs.Variable:
        return gs.Variable(g.model.fresh_name(f"{g.scope}/rest/{name}"), np.dtype(dtype), [None] * rank)

    ranks = {"remaining": 3, "counts": 2, "boxes": 3, "scores": 2, "classes": 2}
    state = [variable(name, value.dtype, rank) for (name, rank), value in zip(ranks.items(), start, strict=True)]
    body = gs.Graph(inputs=[variable("round", np.int64, 0), variable("running", np.bool_, 0), *state], name="rest")
    inner = Builder(g.model, f"{g.scope}/rest", body)
    found, *updated = _take_best(inner, inner.wrap(table.tensor), [*map(inner.wrap, body.inputs)], settings)
    results = [_any(inner, found & inner.wrap(unsettled.tensor)), *updated]
    for result, like in zip(results, body.inputs[1:], strict=True):
        result.tensor.shape = list(like.shape)
    body.outputs = [result.tensor for result in results]
    dtypes = [value.dtype for value in start]
    return g.node("Loop", [g.ints(rounds), _any(g, unsettled), *start], dtypes, body=body)[1:]


def _take_best(g: Builder, table: Value, state: Sequence[Value], settings: NmsSettings) -> list[Value]:
    """One round: whether each image had a score left, and the state after taking it."""
    row, _, remaining, counts, boxes, scores, classes = state
    class_count, per_box = g.size(remaining, 2), g.size(table, 2)
    flat = g.reshape(remaining, [0, -1])
    pair = g.op("ArgMax", flat, dtype=np.int64, axis=1, keepdims=1)
    score = g.take_along(flat, pair, 1)
    found = score > -np.inf
    index = pair / class_count
    label = pair - index * class_count
    box = take_rows(g, g.reshape(table, [0, -1, 4]), index * per_box + g.where(label < per_box, label, 0), 4)

    rows = g.constant(np.arange(settings.max_detections), np.int32)
    row, narrow_label = row.astype(np.int32), label.astype(np.int32)
    slot = found & rows.equals(row)
    counts = g.where(found & (counts < row + 1), row + 1, counts)
    boxes = g.where(g.unsqueeze(slot, 2), box, boxes)
    scores, classes = g.where(slot, score, scores), g.where(slot, narrow_label, classes)

    own_class = g.unsqueeze(g.arange(class_count).equals(label), 1)
    struck = _iou(g, _extents(g, table), _extents(g, g.unsqueeze(box, 1))) > settings.iou_threshold
    if not settings.class_agnostic:
        struck = struck & own_class
    # A box without area does not overlap even itself.
    closed = g.unsqueeze(g.arange(g.size(remaining, 1)).equals(index), 2)
    if settings.max_per_class is not None:
        earlier = g.reduce("Sum", (classes.equals(narrow_label) & (rows < row)).astype(np.int32), 1)
        closed = closed | g.unsqueeze(earlier + 2 > settings.max_per_class, 1, 2)
    remaining = g.where(~(struck | (closed & own_class)), remaining, -np.inf)
    return [found, remaining, counts, boxes, scores, classes]


def _extents(g: Builder, boxes: Value) -> _Extents:
    corners = [g.op("Gather", boxes, g.ints(column), axis=3) for column in range(4)]
    lows = [g.minimum(corners[axis], corners[axis + 2]) for axis in (0, 1)]
    highs = [g.maximum(corners[axis], corners[axis + 2]) for axis in (0, 1)]
    return _Extents(lows, highs, (highs[0] - lows[0]) * (highs[1] - lows[1]))


def _iou(g: Builder, first: _Extents, second: _Extents) -> Value:
    height, width = (
        g.op("Relu", g.minimum(first.highs[axis], second.highs[axis]) - g.maximum(low, second.lows[axis]))
        for axis, low in enumerate(first.lows)
    )
    shared = height * width
    return shared / (first.area + second.area - shared)


def _any(g: Builder, flags: Value) -> Value:
    return g.reduce("Max", flags.astype(np.float32), 0, 1) > 0

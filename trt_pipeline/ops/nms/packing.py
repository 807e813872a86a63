"""Turning a mask of survivors into the output tensors."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates, take_rows
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import follows, ranks, same_class


def pack_padded(g: Builder, candidates: Candidates, alive: Value, settings: NmsSettings) -> list[Value]:
    """Counts, boxes, scores and classes, with `max_detections` rows for each image."""
    return pack_with_sources(g, candidates, alive, settings)[:4]


def pack_with_sources(g: Builder, candidates: Candidates, alive: Value, settings: NmsSettings) -> list[Value]:
    """The same, and then each row's index among the N boxes."""
    rows = min(settings.max_detections, candidates.size)
    priority, index = g.top_k(ranks(g, within_class_caps(g, candidates, alive, settings), candidates.size), rows)
    if spare := settings.max_detections - rows:
        priority = g.op("Pad", priority, g.ints([0, 0, 0, spare]))
        index = g.op("Pad", index.astype(np.float32), g.ints([0, 0, 0, spare])).astype(np.int64)
    return pack_rows(g, candidates, index, priority > 0)


def within_class_caps(g: Builder, candidates: Candidates, alive: Value, settings: NmsSettings) -> Value:
    if settings.max_per_class is None:
        return alive
    rivals = same_class(g, candidates.classes, candidates.classes) & follows(g, candidates)
    ahead = g.reduce("Sum", g.where(rivals, g.unsqueeze(alive.astype(np.float32), 1), 0), 2)
    return alive & (ahead < settings.max_per_class)


def pack_rows(g: Builder, candidates: Candidates, index: Value, used: Value) -> list[Value]:
    """Counts, boxes, scores, classes and sources of the candidates at `index`, and zeros where not `used`."""
    columns = candidates.scores, candidates.classes.astype(np.int32), candidates.sources.astype(np.int32)
    return [
        g.reduce("Sum", used.astype(np.int32), 1, keepdims=True),
        g.where(g.unsqueeze(used, 2), take_rows(g, candidates.boxes, index, 4), 0),
        *(g.where(used, g.take_along(column, index, 1), 0) for column in columns),
    ]


def used_rows(g: Builder, counts: Value, rows: int) -> Value:
    """`[B,rows]`: whether a row holds a detection."""
    return g.constant(np.arange(rows), np.int32) < counts


def flatten(g: Builder, padded: list[Value], settings: NmsSettings) -> list[Value]:
    """Batch indices, then the other outputs with one row for each detection."""
    counts, *columns = padded
    used = used_rows(g, counts, settings.max_detections)
    image_and_row = g.transpose(g.op("NonZero", used, dtype=np.int64), [1, 0])
    images = g.op("Gather", image_and_row, g.ints(0), axis=1).astype(np.int32)
    return [images, *(g.op("GatherND", column, image_and_row) for column in columns)]


def padded_shapes(batch: int | str | None, rows: int) -> list[list[int | str | None]]:
    return [[batch, 1], [batch, rows, 4], [batch, rows], [batch, rows]]

"""Turning a mask of survivors into the output tensors."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates, take_rows
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import count_marked, follows, same_class


def pack_padded(g: Builder, candidates: Candidates, alive: Value, settings: NmsSettings) -> list[Value]:
    """Counts, boxes, scores and classes, with `max_detections` rows for each image."""
    if settings.max_per_class is not None:
        rivals = (same_class(g, candidates.classes) & follows(g, candidates.size)).astype(np.float32)
        ahead = count_marked(rivals, g.unsqueeze(alive.astype(np.float32), 1))
        alive = alive & (ahead < settings.max_per_class)

    rows = min(settings.max_detections, candidates.size)
    priority = g.where(alive, g.constant(np.arange(candidates.size, 0, -1), np.float32), 0)
    priority, index = g.top_k(priority, rows)
    if spare := settings.max_detections - rows:
        priority = g.op("Pad", priority, g.ints([0, 0, 0, spare]))
        index = g.op("Pad", index.astype(np.float32), g.ints([0, 0, 0, spare])).astype(np.int64)
    used = priority > 0
    return [
        g.reduce("Sum", used.astype(np.int32), 1, keepdims=True),
        g.where(g.unsqueeze(used, 2), take_rows(g, candidates.boxes, index, 4), 0),
        g.where(used, g.take_along(candidates.scores, index, 1), 0),
        g.where(used, g.take_along(candidates.classes, index, 1).astype(np.int32), 0),
    ]


def flatten(g: Builder, padded: list[Value], settings: NmsSettings) -> list[Value]:
    """Batch indices, boxes, scores and classes, with one row for each detection."""
    counts, *columns = padded
    used = g.constant(np.arange(settings.max_detections), np.int32) < counts
    image_and_row = g.transpose(g.op("NonZero", used, dtype=np.int64), [1, 0])
    images = g.op("Gather", image_and_row, g.ints(0), axis=1).astype(np.int32)
    return [images, *(g.op("GatherND", column, image_and_row) for column in columns)]


def padded_shapes(batch: int | str | None, rows: int) -> list[list[int | str | None]]:
    return [[batch, 1], [batch, rows, 4], [batch, rows], [batch, rows]]

"""Reading a YOLOv5 head directly, so that only the candidates are ever multiplied by objectness or decoded."""

from __future__ import annotations

import functools

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.candidates import Predictions, take_rows, to_corners


def head_predictions(g: Builder, head: Value, classes: int | None, prefilter: float | None = None) -> Predictions:
    """`head` is `[B,N,5+C]`, and its objectness and class scores are probabilities.

    No score can then exceed its objectness. With a `prefilter` threshold, class scores are read only for the
    boxes whose objectness is above it, at the price of a shape that depends on the data.
    """
    channels = slice(5, classes and 5 + classes)
    width = g.size(head, 2)
    objectness = g.squeeze(head[..., 4:5], 2)
    if prefilter is None:
        best = g.reduce("Max", head[..., channels], 2) * objectness
    else:
        places = g.transpose(g.op("NonZero", objectness > prefilter, dtype=np.int64), [1, 0])
        rows = g.op("GatherND", head, places)
        found = g.reduce("Max", rows[:, channels], 1) * g.squeeze(rows[:, 4:5], 1)
        best = g.op("ScatterND", objectness, places, found)  # the others keep a value that misses the threshold

    @functools.cache
    def rows_at(index: Value) -> Value:
        return take_rows(index.builder, head, index, width)

    return Predictions(
        best,
        scores_at=lambda index: rows_at(index)[..., channels] * rows_at(index)[..., 4:5],
        boxes_at=lambda index, _: to_corners(index.builder, rows_at(index)[..., :4]),
        class_count=g.ints([classes]) if classes else width - 5,
        fixed_boxes=static_size(head.tensor, 1),
        fixed_classes=classes,
    )

"""NMS by any method, from boxes and scores or from a head's logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.batched_nms import batched_nms, batched_nms_of_head
from trt_pipeline.ops.efficient_nms import efficient_nms
from trt_pipeline.ops.nms.candidates import Predictions, Scores, pair_predictions, pick_best
from trt_pipeline.ops.nms.levels import Decode, Levels
from trt_pipeline.ops.nms.packing import pack_with_sources
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix, survive_by_operator, survive_rotated

Method = Literal["portable", "onnx", "efficient", "plugin"]


class Selection(NamedTuple):
    """`max_detections` rows for each image, of which those past its count are zero."""

    counts: Value  # [B,1], int32
    boxes: Value  # [B,K,4]
    scores: Value  # [B,K]
    classes: Value  # [B,K], int32
    #: Each row's index among the N boxes, unless a plugin was not asked for it.
    sources: Value | None = None  # [B,K], int32


def select(
    g: Builder,
    boxes: Value,
    scores: Scores,
    settings: NmsSettings,
    method: Method,
    unroll: int | None = None,
    angles: Value | None = None,
    sources: bool = True,
) -> Selection:
    """From FP32 corners `[B,N,4]`, which `angles`, `[B,N]`, may turn about their centres."""
    if method != "plugin":
        return select_from(g, pair_predictions(g, boxes, scores), settings, method, unroll, angles)
    by_row = scores.values if scores.class_axis == 2 else g.transpose(scores.values, [0, 2, 1])
    return Selection(*batched_nms(g, boxes, by_row, settings, angles, sources))


def select_from_head(
    g: Builder, decode: Decode, logits: Sequence[Value], settings: NmsSettings, method: Method, unroll: int | None
) -> Selection:
    if method == "plugin":
        return Selection(*batched_nms_of_head(g, decode, logits, settings))
    return select_from(g, Levels(g, decode, logits).predictions(), settings, method, unroll)


def select_from(
    g: Builder,
    predictions: Predictions,
    settings: NmsSettings,
    method: Method,
    unroll: int | None = None,
    angles: Value | None = None,
) -> Selection:
    """By any method but `plugin`. No NMS operator knows angles, so with those they all give the same graph."""
    candidates = pick_best(g, predictions, settings)
    if angles is not None:
        alive = survive_rotated(g, candidates, angles.astype(np.float32), settings)
    elif method == "efficient":
        return Selection(*efficient_nms(g, candidates, settings))
    elif method == "onnx":
        alive = survive_by_operator(g, candidates, settings)
    else:
        alive = survive_by_matrix(g, candidates, settings, unroll)
    return Selection(*pack_with_sources(g, candidates, alive, settings))

"""NMS by any method but the plugin, whose expansion it is too."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.efficient_nms import efficient_nms
from trt_pipeline.ops.nms.candidates import Predictions, pick_best
from trt_pipeline.ops.nms.loop import any_image
from trt_pipeline.ops.nms.packing import pack_with_sources
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix, survive_by_operator, survive_rotated, survive_unrolled
from trt_pipeline.ops.nms.sweep import can_sweep, sweep
from trt_pipeline.records.engine import MAX_TOP_K

Method = Literal["portable", "onnx", "efficient", "plugin"]
#: So many candidates make a small matrix, and are all that an ordinary photo has.
_SHORTLIST = 1024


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
    predictions: Predictions,
    settings: NmsSettings,
    method: Method,
    unroll: int | None = None,
    angles: Value | None = None,
) -> Selection:
    """`angles`, `[B,N]`, turn the boxes. No NMS operator knows angles, so all methods then give one graph."""
    angles = None if angles is None else angles.astype(np.float32)
    limit = candidate_limit(settings, method, unroll, rotated=angles is not None)
    if limit is None and not predictions.fit_in(_SHORTLIST, settings):
        if method == "onnx" and angles is None:
            return _shortlist_or_sweep(g, predictions, settings)
        return Selection(*sweep(g, predictions, settings, angles, g.constant(True)))
    candidates = pick_best(g, predictions, settings, limit or _SHORTLIST)
    if angles is not None:
        alive = survive_rotated(g, candidates, angles, settings)
    elif method == "efficient":
        return Selection(*efficient_nms(g, candidates, settings))
    elif method == "onnx":
        alive = survive_by_operator(g, candidates, settings)
    elif unroll:
        alive = survive_unrolled(g, candidates, settings, unroll)
    else:
        alive = survive_by_matrix(g, candidates, settings)
    return Selection(*pack_with_sources(g, candidates, alive, settings))


def _shortlist_or_sweep(g: Builder, predictions: Predictions, settings: NmsSettings) -> Selection:
    """The operator's shapes depend on the data, so it cannot be in a loop. The sweep is for the crowds beyond it."""
    shortlist = pick_best(g, predictions, settings, _SHORTLIST)
    found = pack_with_sources(g, shortlist, survive_by_operator(g, shortlist, settings), settings)
    has_room = found[0] < settings.most_detections(predictions.fixed_classes)
    crowded = any_image(has_room & shortlist.valid[:, -1:])
    swept = sweep(g, predictions, settings, None, crowded)
    return Selection(*(g.where(crowded, *choices) for choices in zip(swept, found, strict=True)))


def candidate_limit(settings: NmsSettings, method: Method, unroll: int | None, rotated: bool) -> int | None:
    """How many candidates enter NMS, if not all. What cannot sweep through them takes as many as TopK can."""
    if settings.max_candidates or method == "plugin":
        return settings.max_candidates
    return MAX_TOP_K if unroll or method == "efficient" or not can_sweep(settings, rotated) else None

"""NMS by any method but the plugin, whose expansion it is too."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Predictions, pick_best
from trt_pipeline.ops.nms.efficient import efficient_nms
from trt_pipeline.ops.nms.loop import any_image
from trt_pipeline.ops.nms.packing import pack_with_sources
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix, survive_by_operator, survive_rotated, survive_unrolled
from trt_pipeline.ops.nms.sweep import can_sweep, needs_memory, sweep
from trt_pipeline.records.engine import MAX_TOP_K

Method = Literal["portable", "onnx", "efficient", "plugin"]
#: So many candidates make a small matrix, and are all that an ordinary photo has.
_SHORTLIST = 1024


class PaddedDetections(NamedTuple):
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
) -> PaddedDetections:
    """`angles`, `[B,N]`, turn the boxes. No NMS operator knows angles, so all methods then give one graph."""
    angles = None if angles is None else angles.astype(np.float32)
    limit = candidate_limit(settings, method, unroll, rotated=angles is not None)
    sweeps = limit is None and not predictions.fit_in(_SHORTLIST, settings)
    if sweeps and method == "portable" and not needs_memory(settings, angles is not None):
        return PaddedDetections(*sweep(g, predictions, settings, angles, g.constant(True)))

    candidates = pick_best(g, predictions, settings, limit or _SHORTLIST)
    if angles is not None:
        alive = survive_rotated(g, candidates, angles, settings)
    elif method == "efficient":
        return PaddedDetections(*efficient_nms(g, candidates, settings))
    elif method == "onnx":
        alive = survive_by_operator(g, candidates, settings)
    elif unroll:
        alive = survive_unrolled(g, candidates, settings, unroll)
    else:
        alive = survive_by_matrix(g, candidates, settings)
    found = pack_with_sources(g, candidates, alive, settings)
    if not sweeps:
        return PaddedDetections(*found)
    # The operator cannot be in a loop, and a sweep with a memory is dear. So here it is only for crowds.
    has_room = found[0] < settings.most_detections(predictions.fixed_classes)
    crowded = any_image(has_room & candidates.valid[:, -1:])
    swept = sweep(g, predictions, settings, angles, crowded)
    return PaddedDetections(*(g.where(crowded, *choices) for choices in zip(swept, found, strict=True)))


def candidate_limit(settings: NmsSettings, method: Method, unroll: int | None, rotated: bool) -> int | None:
    """How many candidates enter NMS, if not all. What cannot sweep through them takes as many as TopK can."""
    if settings.max_candidates or method == "plugin":
        return settings.max_candidates
    has_no_loop = unroll or method == "efficient"
    return MAX_TOP_K if has_no_loop or not can_sweep(settings, rotated) else None

"""`EfficientNMS_TRT`, the deprecated plugin that ships with classic TensorRT.

It offers every class of every box and compares with `>=`, where our contract compares with `>`. In FP32,
`x >= t` is `x > t'` for the number `t'` just below `t`, so moving a threshold by one step converts exactly.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.ops.nms.candidates import Candidates, Scores, pick_candidates, to_corners
from trt_pipeline.ops.nms.packing import pack_padded, pack_rows, pack_with_sources, used_rows
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.suppression import ranks, spread_over_classes, survive_by_operator

#: How many pairs of box and class the plugin looks at.
MAX_CANDIDATES = 5000


def efficient_nms(g: Builder, candidates: Candidates, settings: NmsSettings) -> list[Value]:
    """Our contract from the plugin: counts, boxes, scores, classes and sources.

    It is shown only the candidates, with their ranks for scores. It refuses a negative threshold, fills its
    rows with rejects under one below 0.007, and leaves ties unordered; ranks meet none of that, and each
    names its candidate.
    """
    # The plugin has no cap per class, so it then returns every survivor and the graph applies the cap.
    rows = settings.max_detections if settings.max_per_class is None else candidates.size
    counts, _, found, _ = g.node(
        "EfficientNMS_TRT",
        [candidates.boxes, spread_over_classes(g, candidates, ranks(g, candidates.valid, candidates.size))],
        [np.int32, np.float32, np.float32, np.int32],
        "TRT",
        plugin_version="1",
        score_threshold=0.5,
        iou_threshold=_just_above(settings.iou_threshold),
        max_output_boxes=rows,
        background_class=-1,
        score_activation=0,
        box_coding=0,
        class_agnostic=int(settings.class_agnostic),
    )
    used = used_rows(g, counts, rows)
    packed = pack_rows(g, candidates, g.where(used, candidates.size - found.astype(np.int64), 0), used)
    if settings.max_per_class is None:
        return packed
    _, boxes, scores, classes, sources = packed
    survivors = replace(candidates, boxes=boxes, scores=scores, classes=classes, sources=sources)
    return pack_with_sources(g, survivors, used, settings)


def read_node(g: Builder, node: gs.Node) -> tuple[Value, Value, NmsSettings]:
    """The FP32 corners, scores and settings under which our contract computes what `node` does."""
    if len(node.inputs) > 2:
        raise InputError(
            f'node "{node.name}" gives EfficientNMS_TRT anchors to decode, which cannot be expanded. '
            "Decode the boxes in the model and export it again."
        )
    boxes, scores = (g.wrap(tensor).astype(np.float32) for tensor in node.inputs)
    if node.attrs.get("box_coding", 0):
        boxes = to_corners(g, boxes)
    if node.attrs.get("score_activation", 0):
        scores = g.op("Sigmoid", scores)
    if (background := node.attrs.get("background_class", -1)) >= 0:
        scores = g.where(~g.arange(g.size(scores, -1)).equals(background), scores, -np.inf)
    boxes.tensor.shape, scores.tensor.shape = (tensor.shape for tensor in node.inputs)
    settings = NmsSettings(
        score_threshold=_just_below(node.attrs["score_threshold"]),
        iou_threshold=max(_just_below(node.attrs["iou_threshold"]), 0.0),
        max_detections=node.attrs["max_output_boxes"],
        class_agnostic=bool(node.attrs.get("class_agnostic", 0)),
        multi_label=True,
    )
    return boxes, scores, settings


def expand(g: Builder, node: gs.Node) -> list[Value]:
    boxes, scores, settings = read_node(g, node)
    candidates = pick_candidates(g, boxes, Scores(scores), settings, MAX_CANDIDATES)
    counts, boxes, scores, classes = pack_padded(g, candidates, survive_by_operator(g, candidates, settings), settings)
    dtype = node.inputs[0].dtype or np.float32
    return [counts, boxes.astype(dtype), scores.astype(dtype), classes]


def _just_above(threshold: float) -> float:
    # A GPU may flush the step above zero, a denormal, back to zero.
    return float(np.nextafter(np.float32(threshold), np.float32(np.inf)) if threshold else np.finfo("f").tiny)


def _just_below(threshold: float) -> float:
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))

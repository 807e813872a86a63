"""The nodes that `nms` adds, reading each tensor as early in the graph as is safe."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.facts import Facts
from trt_pipeline.graph.lookups import producer, static_size
from trt_pipeline.ops.batched_nms import batched_nms, batched_nms_of_head
from trt_pipeline.ops.nms.candidates import Scores, pair_predictions, take_rows
from trt_pipeline.ops.nms.extras import draw_masks, rows_at
from trt_pipeline.ops.nms.levels import Levels
from trt_pipeline.ops.nms.packing import used_rows
from trt_pipeline.ops.nms.select import Method, PaddedDetections, select
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.ops.nms.yolo_head import head_predictions
from trt_pipeline.records.head import Extra, Head
from trt_pipeline.surgery.detection.head_nodes import as_corners
from trt_pipeline.surgery.detection.nms_inputs import ExtraInputs, NmsInputs, objectness_head, untransposed_scores
from trt_pipeline.surgery.detection.yolo_decode import FoundDecode, find_decode


@dataclass(frozen=True)
class NmsRequest:
    inputs: NmsInputs
    extras: ExtraInputs
    settings: NmsSettings
    method: Method
    unroll: int | None
    head: Head


def build_nms(g: Builder, request: NmsRequest) -> tuple[list[Value], list[gs.Tensor]]:
    """The four padded outputs and then the extras; and the logits that they come from, if the decode was found."""
    boxes = as_corners(g, g.wrap(request.inputs.boxes).astype(np.float32), request.head.box_format)
    scores = untransposed_scores(g, request.inputs)
    if request.head.activation == "sigmoid":
        scores, shape = replace(scores, values=g.op("Sigmoid", scores.values)), scores.values.tensor.shape
        scores.values.tensor.shape = shape

    tables, head = request.extras.tables, None
    if "angles" not in tables:
        by_row = scores.values if scores.class_axis == 2 else g.transpose(scores.values, [0, 2, 1])
        head = find_decode(g.model, boxes.tensor, by_row.tensor, tables.get("masks"))
    chosen = _select_decoded(g, boxes, scores, request) if head is None else _select_from_logits(g, head, request)
    extras = [_carry(g, kind, chosen, head, request) for kind in tables]
    return [*chosen[:4], *extras], head.logits if head else []


def extra_shape(extras: ExtraInputs, kind: Extra) -> list[int | str | None]:
    """For one detection."""
    source = extras.prototypes if kind == "masks" and extras.prototypes is not None else extras.tables[kind]
    return list(source.shape[2:])


def _select_from_logits(g: Builder, head: FoundDecode, request: NmsRequest) -> PaddedDetections:
    logits, settings = [*map(g.wrap, head.logits)], request.settings
    if request.method == "plugin":
        return PaddedDetections(*batched_nms_of_head(g, head.decode, logits, settings))
    return select(g, Levels(g, head.decode, logits).predictions(), settings, request.method, request.unroll)


def _select_decoded(g: Builder, boxes: Value, scores: Scores, request: NmsRequest) -> PaddedDetections:
    settings, method, table = request.settings, request.method, request.extras.tables.get("angles")
    angles = None if table is None else g.wrap(table).astype(np.float32)
    if method == "plugin":
        by_row = scores.values if scores.class_axis == 2 else g.transpose(scores.values, [0, 2, 1])
        return PaddedDetections(*batched_nms(g, boxes, by_row, settings, angles, sources=bool(request.extras.tables)))
    found = None if request.head.activation == "sigmoid" else objectness_head(g.model, request.inputs)
    if found is None:
        return select(g, pair_predictions(g, boxes, scores), settings, method, request.unroll, angles)
    head, has_boxes = found
    # Only `NonMaxSuppression` has a shape that depends on the data anyway.
    prefilter = settings.score_threshold if method == "onnx" else None
    classes = static_size(request.inputs.scores, 2)
    predictions = head_predictions(g, g.wrap(head).astype(np.float32), classes, prefilter)
    if request.head.box_format != "corners" or not has_boxes:
        predictions = replace(predictions, boxes_at=lambda index, _: take_rows(index.builder, boxes, index, 4))
    return select(g, predictions, settings, method, request.unroll, angles)


def _carry(g: Builder, kind: Extra, chosen: PaddedDetections, head: FoundDecode | None, request: NmsRequest) -> Value:
    assert chosen.sources is not None
    extras, index = request.extras, chosen.sources.astype(np.int64)
    table, used = g.wrap(extras.tables[kind]), used_rows(g, chosen.counts, request.settings.max_detections)
    if kind == "angles":
        return g.where(used, g.take_along(table, index, 1).astype(np.float32), 0)
    if kind == "keypoints":
        points = g.where(g.unsqueeze(used, 2), rows_at(g, _flat_rows(g, table), index), 0)
        return g.reshape(points, [0, 0, -1, static_size(table.tensor, 3) or g.size(table, 3)])
    if head and head.has_coefficients:
        rows = Levels(g, head.decode, [*map(g.wrap, head.logits)]).rows_at(index)[..., 5 + head.decode.classes :]
    else:
        rows = rows_at(g, table, index)
    assert extras.prototypes is not None and extras.mask_stride  # `find_extras` refuses masks without them
    # Unused rows have a box without area, so nothing is left of their masks.
    return draw_masks(g, rows, g.wrap(extras.prototypes), chosen.boxes, extras.mask_stride)


def _flat_rows(g: Builder, table: Value) -> Value:
    """`[B,N,P*D]` from `[B,N,P,D]`, which has usually just been made from that."""
    node, facts = producer(table.tensor), Facts(g.model)
    if node is not None and node.op == "Reshape":
        before, after = (facts[end].shape or () for end in (node.inputs[0], table.tensor))
        if len(before) == 3 and before[:2] == after[:2]:
            return g.wrap(node.inputs[0])
    return g.reshape(table, [0, 0, -1])

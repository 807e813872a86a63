"""The nodes that `replace_nms` adds: an NMS of fixed size in the node's place, and padded outputs at the end."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.ops.nms.candidates import take_rows, to_corners
from trt_pipeline.ops.nms.exact import exact_with_sources
from trt_pipeline.ops.nms.packing import used_rows
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.records.own_nms import Columns, DetectionColumns
from trt_pipeline.surgery.detection.own_nms.nodes import NmsNode, Opened


def swap_node(g: Builder, nms: NmsNode, rows: int, *, dynamic: bool) -> list[Value]:
    """Give the node's readers `rows` picks for each image. Returns the counts, scores and classes."""
    node, limits = nms.node, nms.limits
    images, classes, count = (static_size(node.inputs[1], axis) for axis in range(3))
    boxes, scores = (g.wrap(tensor).astype(np.float32) for tensor in node.inputs[:2])
    boxes = to_corners(g, boxes) if node.attrs.get("center_point_box", 0) else boxes
    if nms.offered is not None:
        scores = g.where(g.reshape(g.wrap(nms.offered), [1, 1, -1]), scores, -np.inf)
    scores = g.transpose(scores, [0, 2, 1])
    scores.tensor.shape = [images, count, classes]
    settings = NmsSettings(
        score_threshold=float(np.finfo(np.float32).min) if limits.score_threshold is None else limits.score_threshold,
        iou_threshold=limits.iou_threshold,
        max_detections=rows,
        max_per_class=limits.per_class if limits.per_class < rows else None,
    )
    counts, _, best, labels, sources = exact_with_sources(g, boxes, scores, settings)

    # Rows to spare repeat the last pick, so that they stay last if the model sorts by score.
    last = g.minimum(g.constant(np.arange(rows), np.float32), g.op("Relu", counts.astype(np.float32) - 1))
    label, source = (g.take_along(column, last.astype(np.int64), 1).astype(np.int64) for column in (labels, sources))
    slots = g.arange(g.size(scores, 0)) if dynamic else g.ints(range(images or 1))
    picks = g.concat([g.unsqueeze(part, 2) for part in (label * 0 + g.unsqueeze(slots, 1), label, source)], 2)
    result = node.outputs[0]
    g.replace(result, g.reshape(picks, [-1 if dynamic else (images or 1) * rows, 3]))
    return [counts, best, labels]


def pack(
    g: Builder,
    opened: Opened,
    reading: DetectionColumns,
    picked: Sequence[Sequence[Value]],
    *,
    rows: int,
    size: int,
    wanted: int,
) -> list[Value]:
    """Counts, boxes, scores, classes and any extra columns: best first, and in `wanted` rows for each image.

    The model's outputs have `rows` for each image, of which the first `size` come from what was `picked`.
    """

    def joined(parts: Sequence[Value]) -> Value:
        return parts[0] if len(parts) == 1 else g.concat(parts, 0)

    counts, node_scores, node_classes = (joined(parts) for parts in zip(*picked, strict=True))
    tensors = opened.model.tensors()

    def columns(part: Columns) -> Value:
        table = g.reshape(g.wrap(tensors[part.tensor]), [-1, rows, part.width])
        return table[:, :size, part.start : part.stop].astype(np.float32)

    def column(part: Columns | None, otherwise: Value) -> Value:
        return g.squeeze(columns(part), 2) if part and part.tensor in opened.outputs else otherwise[:, :size]

    assert reading.boxes is not None
    boxes = columns(reading.boxes)
    if reading.box_format == "centre":
        boxes = to_corners(g, boxes)
    elif reading.box_format == "corner_size":
        corner, extent = g.split(boxes, [2, 2], axis=2)
        boxes = g.concat([corner, corner + extent], 2)
    scores, classes = column(reading.scores, node_scores), column(reading.classes, node_classes)

    valid = used_rows(g, counts, size) & ~scores.equals(0)
    for masks in zip(*(nms.accepted for nms in opened.nms_nodes), strict=True):
        each = (g.reshape(g.wrap(mask), [g.size(counts, 0) if len(masks) == 1 else 1, -1]) for mask in masks)
        valid = valid & (joined([mask.astype(np.float32)[:, :size] for mask in each]) > 0)
    scores = g.where(valid, scores, -np.inf)
    if wanted > size:
        scores = g.op("Pad", scores, g.ints([0, 0, 0, wanted - size]), g.constant(-np.inf, np.float32))
    scores, order = g.top_k(scores, wanted)
    used = scores > -np.inf
    order = g.where(used, order, 0)
    return [
        g.reduce("Sum", used.astype(np.int32), 1, keepdims=True),
        g.where(g.unsqueeze(used, 2), take_rows(g, boxes, order, 4), 0),
        g.where(used, scores, 0),
        g.where(used, g.take_along(classes, order, 1).astype(np.int32), 0),
        *(take_rows(g, columns(part), order, part.stop - part.start) for part in reading.extras.values()),
    ]

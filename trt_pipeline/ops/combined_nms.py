"""TensorFlow's `CombinedNonMaxSuppression`, as tf2onnx leaves it when told to keep the node.

Boxes are `[B,N,q,4]`, where q is 1 or the number of classes, and scores are `[B,N,C]`. The outputs are boxes,
scores, classes (as floats) and counts (int32, `[B]`). Of equal scores, whose order TensorFlow leaves open, the
lower box and then the lower class comes first.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import constant_value, specs, static_size
from trt_pipeline.ops.nms.exact import exact_nms
from trt_pipeline.ops.nms.settings import NmsSettings

OP = "CombinedNonMaxSuppression"
_LIMITS = ("max_output_size_per_class", "max_total_size", "iou_threshold", "score_threshold")


@dataclass(frozen=True)
class CombinedNms:
    """A node's settings."""

    max_per_class: int
    #: How many rows each image gets, which `pad_per_class` may make fewer than `max_total_size`.
    rows: int
    iou_threshold: float
    score_threshold: float
    clip_boxes: bool


def read_node(node: gs.Node) -> CombinedNms:
    if len(node.inputs) != 2 + len(_LIMITS):
        raise InputError(f'node "{node.name}" has {len(node.inputs)} inputs, but {OP} takes 6. Export it again.')
    _check_shapes(node)
    per_class, rows, iou, score = (_limit(node, position) for position in range(len(_LIMITS)))
    if per_class < 1 or rows < 1 or not 0 <= iou <= 1:
        raise InputError(
            f'node "{node.name}" needs positive sizes and an IoU threshold from 0 to 1, but has {per_class:g} '
            f"for each class, {rows:g} in total and {iou:g}. Correct the model and export it again."
        )
    if node.attrs.get("pad_per_class", 0) and per_class < rows:
        if (classes := static_size(node.inputs[1], 2)) is None:
            raise InputError(
                f'node "{node.name}" sets pad_per_class, so the size of its outputs depends on the number of '
                "classes, which is not fixed. Fix it with set_input_shapes first."
            )
        rows = min(rows, per_class * classes)
    return CombinedNms(int(per_class), int(rows), iou, score, bool(node.attrs.get("clip_boxes", 1)))


def expand(g: Builder, node: gs.Node) -> list[Value]:
    spec = read_node(node)
    settings = NmsSettings(
        score_threshold=spec.score_threshold,
        iou_threshold=spec.iou_threshold,
        max_detections=spec.rows,
        max_per_class=spec.max_per_class if spec.max_per_class < spec.rows else None,
    )
    boxes, scores = (g.wrap(tensor).astype(np.float32) for tensor in node.inputs[:2])
    for value, source, rank in zip((boxes, scores), node.inputs, (4, 3), strict=False):
        if isinstance(value.tensor, gs.Variable):
            value.tensor.shape = source.shape or [None] * rank
    counts, boxes, scores, classes = exact_nms(g, boxes, scores, settings)
    if spec.clip_boxes:
        boxes = g.maximum(g.minimum(boxes, 1), 0)
    floats = zip((boxes, scores, classes), node.outputs, strict=False)
    return [*(value.astype(tensor.dtype or np.float32) for value, tensor in floats), g.squeeze(counts, 1)]


def _limit(node: gs.Node, position: int) -> float:
    values = constant_value(node.inputs[2 + position])
    if values is None or values.size != 1:
        raise InputError(
            f'node "{node.name}" needs one constant for {_LIMITS[position]}. If the graph computes it from '
            "constants, put simplify first. Otherwise export the model again with a fixed value."
        )
    return float(values.item())


def _check_shapes(node: gs.Node) -> None:
    boxes, scores = node.inputs[:2]
    counts = {static_size(boxes, 1), static_size(scores, 1)} - {None}
    per_box, classes = static_size(boxes, 2), static_size(scores, 2)
    if (
        any(tensor.shape is not None and len(tensor.shape) != rank for tensor, rank in ((boxes, 4), (scores, 3)))
        or static_size(boxes, 3) not in (4, None)
        or len(counts) > 1
        or (classes is not None and per_box not in (None, 1, classes))
    ):
        raise InputError(
            f'node "{node.name}" needs boxes [B,N,1,4] or [B,N,C,4] and scores [B,N,C], but has '
            f"{' and '.join(map(str, specs([boxes, scores])))}. Correct the model and export it again."
        )

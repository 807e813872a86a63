"""Comparing an export that ends in the framework's own NMS, whose order rounding may change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trt_pipeline.graph.model import Model
from trt_pipeline.ops import combined_nms
from trt_pipeline.records.comparison import Criteria, DetectionOutputs, DetectionTolerance, Tolerance
from trt_pipeline.surgery.detection.nms_nodes import as_outputs

_SAME_DETECTION = DetectionTolerance(iou=0.999, score=1e-5)


def criteria_as_sets(model: Model, tolerance: Tolerance) -> Criteria | None:
    """For a CombinedNMS whose four outputs reach the graph's with no more than a cast or an offset."""
    for node in (node for node in model.graph.nodes if node.op == combined_nms.OP):
        if names := as_outputs(model, node.outputs, classes_at=2)[0]:
            layout = detection_outputs(combined_nms.read_node(node), names)
            return Criteria(default=tolerance, detections=layout, detection_tolerance=_SAME_DETECTION)
    return None


def detection_outputs(spec: combined_nms.CombinedNms, names: Sequence[str]) -> DetectionOutputs:
    return DetectionOutputs(
        layout="padded",
        boxes=names[0],
        scores=names[1],
        classes=names[2],
        counts=names[3],
        score_threshold=spec.score_threshold if np.isfinite(spec.score_threshold) else None,
        iou_threshold=spec.iou_threshold,
        max_detections=spec.rows,
        y_first=True,
    )

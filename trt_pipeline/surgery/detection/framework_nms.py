"""Comparing an export that ends in the framework's own NMS, whose order rounding may change."""

from __future__ import annotations

from trt_pipeline.graph.model import Model
from trt_pipeline.ops import combined_nms
from trt_pipeline.records.comparison import Criteria, DetectionTolerance, Tolerance
from trt_pipeline.surgery.detection.nms_nodes import as_outputs
from trt_pipeline.surgery.passes.combined_nms import detection_outputs

_SAME_DETECTION = DetectionTolerance(iou=0.999, score=1e-5)


def criteria_as_sets(model: Model, tolerance: Tolerance) -> Criteria | None:
    """For a CombinedNMS whose four outputs reach the graph's with no more than a cast or an offset."""
    for node in (node for node in model.graph.nodes if node.op == combined_nms.OP):
        if names := as_outputs(model, node.outputs, classes_at=2)[0]:
            layout = detection_outputs(combined_nms.read_node(node), names)
            return Criteria(default=tolerance, detections=layout, detection_tolerance=_SAME_DETECTION)
    return None

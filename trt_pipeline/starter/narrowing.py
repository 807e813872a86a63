"""Reasons not to start from FP16: where rounding decides between near ties, its check cannot pass."""

from __future__ import annotations

from trt_pipeline.graph.lookups import constant_value
from trt_pipeline.graph.model import Model, dependencies
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.shapes import Shape

_SELECTING = ("EfficientNMS_TRT", "NonMaxSuppression", "TopK")
_LEARNED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def selects_midway(model: Model) -> bool:
    """Whether learned layers work on what a top-k or an NMS picked, as in a two-stage detector."""
    picked: set[str] = set()
    for node in model.graph.nodes:
        follows = any(tensor.name in picked for tensor in dependencies(node))
        if follows and node.op in _LEARNED and any(constant_value(tensor) is not None for tensor in node.inputs):
            return True
        if follows or node.op in _SELECTING:
            picked.update(tensor.name for tensor in node.outputs if tensor.name)
    return False


def detects_in_noise(model: Model, detections: DetectionOutputs, shapes: dict[str, Shape]) -> bool:
    counts = Session(model, [detections.counts]).run(synthetic_feeds(model, shapes))[detections.counts]
    return bool(counts.any())

"""`convert_nms`: an `EfficientNMS_TRT` node becomes standard operators that every backend builds."""

from __future__ import annotations

import numpy as np

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.ops.nms.efficient import read_node
from trt_pipeline.ops.nms.exact import exact_nms
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.surgery import Outcome, Refusal, Rewrite
from trt_pipeline.surgery.contract import Context, Pass, PassOptions
from trt_pipeline.surgery.detection.nms_advice import replacement_advice
from trt_pipeline.surgery.detection.nms_nodes import as_outputs, find_nodes, replace_node

OP = "EfficientNMS_TRT"


class ConvertNmsOptions(PassOptions):
    pass


def apply(model: Model, options: ConvertNmsOptions, context: Context) -> Outcome:
    declined = [
        Refusal(node=node.name, reason=f"its output has no fixed size. {replacement_advice(node)}")
        for node in all_nodes(model.graph)
        if node.op == "NonMaxSuppression"
    ]
    rewrote, exact_outputs, detections = [], [], None
    for graph, node in find_nodes(model, OP):
        g = Builder(model, node.name, graph)
        boxes, scores, settings = read_node(g, node)
        rows, dtype = settings.max_detections, node.inputs[0].dtype or np.float32
        class_count = static_size(scores.tensor, 2)
        counts, boxes, scores, classes = exact_nms(g, boxes, scores, settings)
        values = [counts, boxes.astype(dtype), scores.astype(dtype), classes]
        outputs = replace_node(g, node, values, [[1], [rows, 4], [rows], [rows]])
        rewrote.append(Rewrite(node=node.name, description=f"rebuilt it to give {rows} rows an image"))
        final, _ = as_outputs(model, outputs, classes_at=3)
        exact_outputs += final or [tensor.name for tensor in outputs]
        if final:
            detections = DetectionOutputs(
                layout="padded",
                counts=final[0],
                boxes=final[1],
                scores=final[2],
                classes=final[3],
                score_threshold=settings.score_threshold,
                iou_threshold=settings.iou_threshold,
                max_detections=rows,
                class_count=class_count,
            )
    return Outcome(rewrote=rewrote, declined=declined, exact_outputs=exact_outputs, detections=detections)


# It needs no reference: the oracle runs the original node through ONNX Runtime's own NonMaxSuppression.
PASS = Pass(ConvertNmsOptions, apply, looks_for=f"{OP} node")

"""`combined_nms`: TensorFlow's CombinedNMS becomes standard operators that every backend builds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.combined_nms import OP, CombinedNms, expand, read_node
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.records.surgery import Outcome, Refusal, Rewrite
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.detection.framework_nms import detection_outputs
from trt_pipeline.surgery.detection.nms_nodes import as_outputs, find_nodes, replace_node
from trt_pipeline.surgery.editing import evaluate_if_fed, evaluate_rest
from trt_pipeline.tasks.detection.candidates import Candidates

#: How many of the best pairs the comparison is shown, to recognise a near tie that rounding decided.
_RIVALS = 2048


class CombinedNmsOptions(PassOptions):
    pass


class CombinedNmsNode(Record):
    """A node of the main graph."""

    inputs: list[str]
    outputs: list[str]
    first_class: float | None
    """What the graph adds to the classes, if it gives out the node's detections."""
    node: CombinedNms


class CombinedNmsDetails(Record):
    sites: list[CombinedNmsNode]


def apply(model: Model, options: CombinedNmsOptions, context: Context) -> Outcome:
    rewrote, exact_outputs, sites, detections = [], [], [], None
    for graph, node in find_nodes(model, OP):
        spec, g = read_node(node), Builder(model, node.name, graph)
        inputs, scores = [tensor.name for tensor in node.inputs[:2]], node.inputs[1]
        outputs = replace_node(g, node, expand(g, node), [[spec.rows, 4], [spec.rows], [spec.rows], []])
        rewrote.append(Rewrite(node=node.name, description=f"rebuilt it to give {spec.rows} rows an image"))
        final, offset = as_outputs(model, outputs, classes_at=2)
        exact_outputs += final or [tensor.name for tensor in outputs]
        if graph is model.graph:
            names, first_class = [tensor.name for tensor in outputs], offset if final else None
            sites.append(CombinedNmsNode(inputs=inputs, outputs=names, first_class=first_class, node=_storable(spec)))
        if final:
            classes = None if offset else static_size(scores, 2)
            detections = detection_outputs(spec, final).model_copy(update={"class_count": classes})
    declined = [
        Refusal(node=node.name, reason="it is a NonMaxSuppression: export CombinedNMS as one node")
        for node in model.graph.nodes
        if node.op == "NonMaxSuppression"
    ]
    return Outcome(
        rewrote=rewrote,
        declined=declined,
        details=CombinedNmsDetails(sites=sites).model_dump(mode="json"),
        exact_outputs=exact_outputs,
        detections=detections,
    )


def _storable(spec: CombinedNms) -> CombinedNms:
    """JSON has no minus infinity, which is TensorFlow's default threshold."""
    return replace(spec, score_threshold=max(spec.score_threshold, float(np.finfo(np.float32).min)))


def reference(options: CombinedNmsOptions, details: CombinedNmsDetails, before: Evaluate) -> Evaluate:
    """The graph before the pass, with each node's outputs fed from numpy in turn."""

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        known, extra = dict(feeds), dict[str, Array]()
        for site in details.sites:
            if (values := evaluate_if_fed(before, known, site.inputs)) is None:
                continue
            boxes, scores = (values[name].astype(np.float32, copy=False) for name in site.inputs)
            spec = site.node
            known = dict(zip(site.outputs, numpy_combined_nms(boxes, scores, spec), strict=True)) | known
            if site.first_class is not None:
                rivals = [_ranked(*image, spec, _RIVALS) for image in zip(boxes, scores, strict=True)]
                # The spare row says that no limit was reached: here there is none.
                shown = [replace(_clip(image, spec), classes=image.classes + site.first_class) for image in rivals]
                extra = Candidates.of(shown, _RIVALS + 1).beside({})
        return evaluate_rest(before, known, names) | extra

    return evaluate


def numpy_combined_nms(boxes: Array, scores: Array, spec: CombinedNms) -> list[Array]:
    """As TensorFlow does it: each class of each image on its own, and then the best of them all."""
    images = [_clip(_one_image(*image, spec), spec) for image in zip(boxes, scores, strict=True)]
    counts, boxes, scores, classes = numpy_nms.pad(images, spec.rows)
    return [boxes, scores, classes.astype(np.float32), counts[:, 0]]


def _one_image(boxes: Array, scores: Array, spec: CombinedNms) -> numpy_nms.Detections:
    table = np.broadcast_to(boxes, (*scores.shape, 4))
    kept = np.full(scores.shape, -np.inf, np.float32)
    for label, column in enumerate(scores.T):
        waiting = np.flatnonzero(column > np.float32(spec.score_threshold))
        waiting = waiting[np.argsort(-column[waiting], kind="stable")]
        for _ in range(min(spec.max_per_class, spec.rows)):
            if not waiting.size:
                break
            best, waiting = waiting[:1], waiting[1:]
            kept[best, label] = column[best]
            overlap = numpy_nms.pairwise_iou(table[best, label], table[waiting, label])[0]
            waiting = waiting[~(overlap > np.float32(spec.iou_threshold))]
    return _ranked(boxes, kept, spec, spec.rows)


def _ranked(boxes: Array, scores: Array, spec: CombinedNms, limit: int) -> numpy_nms.Detections:
    rows, classes = np.nonzero(scores > np.float32(spec.score_threshold))
    order = np.argsort(-scores[rows, classes], kind="stable")[:limit]
    rows, classes = rows[order], classes[order]
    return numpy_nms.Detections(boxes[rows, classes % boxes.shape[1]], scores[rows, classes], classes)


def _clip(found: numpy_nms.Detections, spec: CombinedNms) -> numpy_nms.Detections:
    return numpy_nms.Detections(found.boxes.clip(0, 1), found.scores, found.classes) if spec.clip_boxes else found


PASS = Pass(CombinedNmsOptions, apply, looks_for=f"{OP} node", reference=reference, details=CombinedNmsDetails)

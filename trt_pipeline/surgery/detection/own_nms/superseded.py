"""When `nms` takes boxes and scores from before a model's own NMS, and drops the outputs of that.

The result must then be the model's detections, so they are the reference.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from trt_pipeline.errors import InputError, quoted
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.oracle.session import Session
from trt_pipeline.records.own_nms import Columns, DetectionColumns
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.signature.heads.kept_rows import Found, Given
from trt_pipeline.surgery.contract import Evaluate
from trt_pipeline.surgery.detection.nms_nodes import as_outputs
from trt_pipeline.surgery.detection.own_nms.nodes import OP, open_up
from trt_pipeline.surgery.detection.own_nms.observation import find_reading, observed_detections
from trt_pipeline.surgery.detection.own_nms.reading import run_model

#: From the values of the tensors that `nms` reads, its corners `[B,N,4]` and scores `[B,N,C]`.
Decode = Callable[[Tensors], tuple[Array, Array]]

_FIXES = {OP: "replace_nms", "EfficientNMS_TRT": "convert_nms", "CombinedNonMaxSuppression": "combined_nms"}
#: How many of the model's best detections in an observation must be ours too.
_COMPARED = 16


def read_superseded(
    model: Model, dropped: Collection[str], sources: Collection[str], decode: Decode, settings: NmsSettings
) -> DetectionColumns | None:
    """How to read the `dropped` outputs, if they come from an NMS. Raises if `nms` would give other detections."""
    flow = Flow(model)
    nodes = [node for node in flow.find(*_FIXES) if flow.downstream(node.outputs).intersection(dropped)]
    if not nodes:
        return None
    try:
        if nodes[0].op != OP:
            names, _ = as_outputs(model, nodes[0].outputs, classes_at=3)
            if nodes[0].op != "EfficientNMS_TRT" or not names:
                raise InputError("they cannot be compared with the new ones.")
            widths = zip(names[1:], (4, 1, 1), strict=True)
            boxes, scores, classes = (Columns(tensor=name, width=size, start=0, stop=size) for name, size in widths)
            return DetectionColumns(boxes=boxes, scores=scores, classes=classes, images=None)
        opened = open_up(model)
        found = find_reading(model, opened, Given())
        if found.reading.boxes is None and len(found.unread) >= 4:
            raise InputError("its boxes are no rescaled copy of those that its NMS reads.")
        limits, threshold = opened.nms_nodes[0].limits, found.reading.score_threshold
        if not np.isclose(limits.iou_threshold, settings.iou_threshold):
            raise InputError(f"its iou_threshold is {limits.iou_threshold:g}, not {settings.iou_threshold:g}.")
        if threshold is not None and settings.score_threshold < threshold - 1e-6:
            raise InputError(f"its score_threshold is {threshold:g}, not {settings.score_threshold:g}.")
        values = Session(model, list(sources)).run(found.observation.feeds)
        _require_same_detections(found, *decode(values), settings, min(limits.per_class, _COMPARED))
    except InputError as error:
        raise InputError(
            f"this would drop {quoted(sorted(dropped))}, which the model's own NMS gives, but {error}\n"
            f"Use {_FIXES[nodes[0].op]} to keep the model's detections. To ignore its NMS on purpose, cut the graph "
            "before it with prune."
        ) from error
    return found.reading


def model_detections(
    reading: DetectionColumns, before: Evaluate, feeds: Tensors, boxes: Array, scores: Array, settings: NmsSettings
) -> list[Detections]:
    """The model's own detections, within the recipe's limits. `boxes` and `scores` are what `nms` reads."""
    found = [_located(reading, *each) for each in zip(run_model(reading, before, feeds), boxes, scores, strict=False)]
    limits = replace(settings, iou_threshold=1)
    return [numpy_nms.suppress(image[image.scores > np.float32(settings.score_threshold)], limits) for image in found]


def _located(reading: DetectionColumns, image: Detections, boxes: Array, scores: Array) -> Detections:
    """With each detection's place among `boxes`. What the model does not give out is taken from there."""
    sources = image.sources
    if sources is None:
        sources = np.array([np.abs(boxes - box).sum(axis=1).argmin() for box in image.boxes], np.int64)
    sources = sources.clip(max=len(boxes) - 1)
    classes = image.classes if reading.classes else scores[sources].argmax(axis=1)
    return Detections(image.boxes if reading.boxes else boxes[sources], image.scores, classes, sources)


def _require_same_detections(found: Found, boxes: Array, scores: Array, settings: NmsSettings, count: int) -> None:
    """Samples may show no detection at all, whereas an observation has no threshold."""
    own = _located(found.reading, observed_detections(found)[0], boxes[0], scores[0])
    unlimited = replace(settings, score_threshold=-np.inf, max_detections=4 * count, max_per_class=None)
    ours = numpy_nms.suppress(numpy_nms.find_candidates(boxes[0], scores[0], unlimited), unlimited)
    if not len(own) or not len(ours):
        return
    # Equal scores may be kept in either order.
    _, first, repeats = np.unique(-own.scores, return_index=True, return_counts=True)
    for row in first[:count][np.cumprod(repeats[:count] == 1) > 0]:
        if own.scores[row] < ours.scores[-1]:
            break
        same = np.isclose(ours.scores, own.scores[row], rtol=1e-3)
        for what, agrees in (
            ("a detection that nms would not keep", same),
            ("other boxes", same := same & np.isclose(ours.boxes, own.boxes[row], rtol=1e-3, atol=1e-3).all(axis=1)),
            ("other classes", same & (ours.classes == own.classes[row])),
        ):
            if not agrees.any():
                raise InputError(f"on seeded inputs it gives {what}.")
    shown = min(count, len(own), len(ours))
    if (repeats[:shown] == 1).all() and not np.allclose(ours.scores[:shown], own.scores[:shown], rtol=1e-3):
        raise InputError("on seeded inputs it suppresses a detection that nms would keep.")

"""Recognising a YOLO head with no NMS after it."""

from __future__ import annotations

from dataclasses import asdict

from trt_pipeline.signature.outputs.evidence import Evidence, Reading, Recogniser, Support
from trt_pipeline.tasks.detection.raw_head import RawHead
from trt_pipeline.tasks.detection.yolo_head import Hints, recognise


def read(evidence: Evidence) -> Reading | None:
    if not evidence.has_values:
        return None
    size = None
    if image := evidence.image:
        size = (image[-2], image[-1]) if image[-3] in (1, 3) else (image[-3], image[-2])
    head = recognise(evidence.batches[0], Hints(image_size=size, classes=evidence.observed.classes or None))
    if head is None:
        return None
    support = Support.VALUES if image else Support.POSSIBLE
    return Reading(support, "each row has a box and then scores", asdict(head) | {"keypoint_shape": None})


RECOGNISER = Recogniser(RawHead.kind, read, refines=("label_map",))

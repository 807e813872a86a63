"""Keypoints for each detection: x, y and perhaps a confidence."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pydantic import JsonValue

from trt_pipeline.inputs.image import Placement
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionTolerance
from trt_pipeline.tasks.detection.objects import CocoMetric, Extra, Objects
from trt_pipeline.tasks.drawing import class_colour
from trt_pipeline.tasks.task import Measure

_VISIBLE = 0.5


class Keypoints(Extra):
    kind = "keypoints"
    measures = {
        "keypoint_error": Measure("keypoint distance", noise=1e-3, brief="keypoints within {:.2g}"),
        "keypoint_shift": Measure("keypoint distance over the object's size"),
        "keypoint_confidence": Measure("keypoint confidence error", noise=1e-5),
    }
    coco = CocoMetric("keypoints", "keypoints", "keypoint_")

    def measure(self, expected: Detections, actual: Detections) -> dict[str, float]:
        wanted, got = (side.extras["keypoints"].astype(np.float64) for side in (expected, actual))
        distances = np.linalg.norm(wanted[..., :2] - got[..., :2], axis=-1).max(axis=1)
        extents = np.maximum(np.abs(expected.boxes[:, 2:] - expected.boxes[:, :2]), np.ptp(wanted[..., :2], axis=1))
        return {
            "keypoint_error": float(distances.max()),
            "keypoint_shift": float((distances / np.maximum(np.linalg.norm(extents, axis=1), 1e-9)).max()),
            "keypoint_confidence": float(np.abs(wanted[..., 2:] - got[..., 2:]).max(initial=0)),
        }

    def limits(self, tolerance: DetectionTolerance) -> dict[str, float]:
        return {"keypoint_shift": tolerance.shift_limit, "keypoint_confidence": tolerance.score}

    def placed(self, before: Detections, after: Detections, placement: Placement) -> Detections:
        points = before.extras["keypoints"]
        return after.carrying(keypoints=np.concatenate([placement.to_original(points[..., :2]), points[..., 2:]], -1))

    def to_json(self, found: Objects, row: int) -> dict[str, JsonValue]:
        return {"keypoints": found.detections.extras["keypoints"][row].tolist()}

    def to_coco(self, found: Objects, row: int) -> dict[str, Any]:
        points = found.detections.extras["keypoints"][row, :, :2]
        return {"keypoints": np.column_stack([points, np.ones(len(points))]).reshape(-1).tolist()}

    def paint(self, found: Objects, picture: Image.Image, zoom: float) -> None:
        pen, radius = ImageDraw.Draw(picture), max(max(picture.size) / 200, 1.5)
        for points in found.detections.extras["keypoints"]:
            for index, (x, y, *confidence) in enumerate(points.tolist()):
                if min(confidence, default=1) > _VISIBLE and max(abs(x), abs(y)) < 1e5:
                    x, y = x * zoom, y * zoom
                    pen.ellipse((x - radius, y - radius, x + radius, y + radius), class_colour(index), "black")


EXTRA = Keypoints()

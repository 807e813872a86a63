"""An angle for each detection, in radians, by which its box is turned about its centre."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pydantic import JsonValue

from trt_pipeline.inputs.image import Placement
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionTolerance
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.detection.objects import Extra, Objects
from trt_pipeline.tasks.task import Measure


class Angles(Extra):
    kind = "angles"
    measures = {"angle_error": Measure("angle error", noise=1e-5, brief="angles within {:.2g}")}
    upright = False

    def measure(self, expected: Detections, actual: Detections) -> dict[str, float]:
        """Half a turn gives the same box."""
        difference = expected.extras["angles"].astype(np.float64) - actual.extras["angles"]
        return {"angle_error": float(np.abs((difference + np.pi / 2) % np.pi - np.pi / 2).max())}

    def limits(self, tolerance: DetectionTolerance) -> dict[str, float]:
        # A corner lies half the box's size from its centre.
        return {"angle_error": 2 * tolerance.shift_limit}

    def placed(self, before: Detections, after: Detections, placement: Placement) -> Detections:
        """Never clipped. A stretch shears a turned box, whose sides then keep their new lengths."""
        angles, low, high = before.extras["angles"], before.boxes[:, :2], before.boxes[:, 2:]
        axes = _axes(angles) / placement.zoom
        centre, half = placement.to_original((low + high) / 2), (high - low) / 2 * np.linalg.norm(axes, axis=2)
        turn = np.arctan2(axes[:, 0, 1], axes[:, 0, 0]) - angles
        boxes = np.concatenate([centre - half, centre + half], axis=1)
        return replace(after, boxes=boxes).carrying(angles=angles + (turn + np.pi) % (2 * np.pi) - np.pi)

    def to_json(self, found: Objects, row: int) -> dict[str, JsonValue]:
        return {"angle": float(found.detections.extras["angles"][row])}

    def turned(self, found: Objects, corners: Array) -> Array:
        centre = corners.mean(axis=1, keepdims=True)
        return np.asarray(centre + (corners - centre) @ _axes(np.nan_to_num(found.detections.extras["angles"])))


def _axes(angles: Array) -> Array:
    """`[n,2,2]`: the directions of each box's width and height."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cos, sin], axis=-1), np.stack([-sin, cos], axis=-1)], axis=1)


EXTRA = Angles()

"""A mask for each detection, as logits at the prototypes' size. Above 0 is inside."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image
from pydantic import JsonValue

from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionTolerance
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.detection.objects import CocoMetric, Extra, Objects
from trt_pipeline.tasks.drawing import class_colour
from trt_pipeline.tasks.task import Measure

#: A logit within this share of the mask's typical one is a near tie between inside and outside.
_TIE = 0.02


class Masks(Extra):
    kind = "masks"
    measures = {"mask_iou": Measure("mask IoU", "similarity", noise=1e-3, brief="mask IoU {:.3f}")}
    coco = CocoMetric("segm", "segmentation", "mask_")

    def measure(self, expected: Detections, actual: Detections) -> dict[str, float]:
        return {"mask_iou": min(map(_iou, expected.extras["masks"], actual.extras["masks"]))}

    def limits(self, tolerance: DetectionTolerance) -> dict[str, float]:
        return {"mask_iou": tolerance.iou}

    def to_json(self, found: Objects, row: int) -> dict[str, JsonValue]:
        if found.mask_region is None or not all(found.size):  # arrays have no photo to place a mask on
            return {"mask": _run_lengths(found.detections.extras["masks"][row] > 0)}
        return {"mask": _run_lengths(_in_pixels(found, row, found.size, 1))}

    def to_coco(self, found: Objects, row: int) -> dict[str, Any]:
        return {"segmentation": self.to_json(found, row)["mask"]}

    def paint(self, found: Objects, picture: Image.Image, zoom: float) -> None:
        for row in reversed(range(len(found.detections))):
            tint = Image.fromarray(_in_pixels(found, row, picture.size, zoom).astype(np.uint8) * 110)
            picture.paste(class_colour(int(found.detections.classes[row])), mask=tint)


def _iou(expected: Array, actual: Array) -> float:
    """Over the pixels that rounding cannot flip: not near ties, nor those that the box's edge crops on one side."""
    support = (expected != 0) | (actual != 0)
    if not support.any():
        return 1.0
    rows, columns = (np.flatnonzero(support.any(axis=axis)) for axis in (1, 0))
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    wanted, got = expected[window].astype(np.float64), actual[window].astype(np.float64)
    edge = np.ones(wanted.shape, bool)
    edge[1:-1, 1:-1] = False
    cropped = (wanted == 0) | (got == 0)
    tie = _TIE * np.sqrt(np.mean(wanted**2))
    excused = np.where(cropped, edge, (np.abs(wanted) < tie) & (np.abs(got) < tie))
    union = int(np.sum((wanted > 0) | (got > 0)))
    return 1 - int(np.sum(((wanted > 0) != (got > 0)) & ~excused)) / max(union, 1)


def _in_pixels(found: Objects, row: int, size: tuple[int, int], zoom: float) -> Array:
    """The mask on a picture of `size`, interpolated before its threshold, and only around its inside."""
    logits, inside = found.detections.extras["masks"][row].astype(np.float32), np.zeros(size[::-1], bool)
    assert found.mask_region is not None
    if not (places := np.argwhere(logits > 0)[:, ::-1]).size:
        return inside
    origin, end = found.mask_region.reshape(2, 2) * zoom
    cell = (end - origin) / logits.shape[::-1]
    low = np.floor(origin + (places.min(axis=0) - 1) * cell).clip(0, size).astype(int)
    high = np.ceil(origin + (places.max(axis=0) + 2) * cell).clip(0, size).astype(int)
    if (high > low).all():
        extent = [*((low - origin) / cell), *((high - origin) / cell)]
        width, height = (high - low).tolist()
        part = Image.fromarray(logits).transform(
            (width, height), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
        )
        inside[low[1] : high[1], low[0] : high[0]] = np.asarray(part) > 0
    return inside


def _run_lengths(inside: Array) -> dict[str, JsonValue]:
    """As COCO stores a mask."""
    from pycocotools import mask

    return {"size": list(inside.shape), "counts": mask.encode(np.asfortranarray(inside, np.uint8))["counts"].decode()}


EXTRA = Masks()

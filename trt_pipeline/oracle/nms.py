"""Greedy NMS in plain numpy, one box at a time. It shares no code with the graphs that it judges."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.shapes import Array


@dataclass(frozen=True)
class Detections:
    """One image's detections."""

    boxes: Array
    scores: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Array | slice | list[int]) -> Detections:
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])


def to_corners(boxes: Array) -> Array:
    """From centre x, centre y, width and height."""
    centre, half = boxes[..., :2], boxes[..., 2:] / np.float32(2)
    return np.concatenate([centre - half, centre + half], axis=-1)


def pairwise_iou(first: Array, second: Array) -> Array:
    """`[n,4]` and `[m,4]` corners give `[n,m]`. Boxes without area overlap nothing."""
    low_a, high_a = (pick(first[:, None, :2], first[:, None, 2:]) for pick in (np.minimum, np.maximum))
    low_b, high_b = (pick(second[:, :2], second[:, 2:]) for pick in (np.minimum, np.maximum))
    shared = np.maximum(np.minimum(high_a, high_b) - np.maximum(low_a, low_b), 0).prod(axis=-1)
    union = (high_a - low_a).prod(axis=-1) + (high_b - low_b).prod(axis=-1) - shared
    iou: Array = np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)
    return iou


def find_candidates(boxes: Array, scores: Array, settings: NmsSettings) -> Detections:
    """One image's best `max_candidates` pairs of box and class, from `[N,4]` and `[N,C]`."""
    rows, classes = np.nonzero(scores > np.float32(settings.score_threshold))
    if not settings.multi_label:
        rows = np.unique(rows)
        classes = np.nanargmax(scores[rows], axis=1)
    order = np.argsort(-scores[rows, classes], kind="stable")[: settings.max_candidates]
    rows, classes = rows[order], classes[order]
    return Detections(boxes[rows], scores[rows, classes], classes)


def suppress(candidates: Detections, settings: NmsSettings) -> Detections:
    alive = np.ones(len(candidates), dtype=bool)
    kept: list[int] = []
    for index in range(len(candidates)):
        if not alive[index]:
            continue
        same_class = candidates.classes == candidates.classes[index]
        if settings.max_per_class is None or same_class[kept].sum() < settings.max_per_class:
            kept.append(index)
        if len(kept) == settings.max_detections:
            break
        overlap = pairwise_iou(candidates.boxes[[index]], candidates.boxes)[0]
        alive &= ~((overlap > np.float32(settings.iou_threshold)) & (same_class | settings.class_agnostic))
    return candidates[kept]


def pad(images: list[Detections], size: int) -> tuple[Array, Array, Array, Array]:
    """Counts, boxes, scores and classes with `size` rows for each image."""
    counts = np.array([len(image) for image in images], np.int32).reshape(-1, 1)
    boxes = np.zeros((len(images), size, 4), np.float32)
    scores = np.zeros((len(images), size), np.float32)
    classes = np.zeros((len(images), size), np.int32)
    for slot, image in enumerate(images):
        used = np.s_[slot, : len(image)]
        boxes[used], scores[used], classes[used] = image.boxes, image.scores, image.classes
    return counts, boxes, scores, classes


def flatten(images: list[Detections]) -> tuple[Array, Array, Array, Array]:
    """Batch indices, boxes, scores and classes with one row for each detection."""
    counts, boxes, scores, classes = pad(images, max(map(len, images)))
    used = np.arange(scores.shape[1]) < counts
    return np.nonzero(used)[0].astype(np.int32), boxes[used], scores[used], classes[used]

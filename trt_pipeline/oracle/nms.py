"""NMS in plain numpy, one box at a time. It shares no code with the graphs that it checks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.shapes import Array

_BLOCK, _FEW = 1024, 64


@dataclass(frozen=True)
class Detections:
    """One image's detections."""

    boxes: Array
    scores: Array
    classes: Array
    #: Each one's index among the model's boxes, where that is known.
    sources: Array | None = None
    #: `masks`, `keypoints` or `angles`, each with a row for every detection.
    extras: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Array | slice | list[int]) -> Detections:
        sources = None if self.sources is None else self.sources[rows]
        extras = {kind: values[rows] for kind, values in self.extras.items()}
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows], sources, extras)

    def carrying(self, **extras: Array) -> Detections:
        return replace(self, extras={**self.extras, **extras})

    def overlaps(self, others: Detections) -> Array:
        """`[n,m]`, by the measure that NMS uses: ProbIoU for boxes that have angles, and otherwise IoU."""
        if "angles" in self.extras and "angles" in others.extras:
            return probiou(self.boxes, self.extras["angles"], others.boxes, others.extras["angles"])
        return pairwise_iou(self.boxes, others.boxes)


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


def probiou(first: Array, first_angles: Array, second: Array, second_angles: Array) -> Array:
    """`[n,m]`: one minus the Hellinger distance of the Gaussians that have the moments of the turned boxes."""
    tiny = 1e-7
    (mean_a, spread_a), (mean_b, spread_b) = _gaussians(first, first_angles), _gaussians(second, second_angles)
    gap, joint = mean_a[:, None] - mean_b, spread_a[:, None] + spread_b
    adjugate = joint[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]])
    with np.errstate(invalid="ignore"):
        volume, volume_a, volume_b = (np.maximum(np.linalg.det(each), 0) for each in (joint, spread_a, spread_b))
    apart = np.einsum("nmi,nmij,nmj->nm", gap, adjugate, gap) / (volume + tiny) / 4
    unlike = np.log(volume / (4 * np.sqrt(volume_a[:, None] * volume_b) + tiny) + tiny) / 2
    overlap: Array = 1 - np.sqrt(1 + tiny - np.exp(-np.clip(apart + unlike, tiny, 100)))
    return overlap


def _gaussians(boxes: Array, angles: Array) -> tuple[Array, Array]:
    low, high = np.split(boxes.astype(np.float64), 2, axis=1)
    cos, sin = np.cos(angles, dtype=np.float64), np.sin(angles, dtype=np.float64)
    turn = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    return (low + high) / 2, np.einsum("nik,nk,njk->nij", turn, (high - low) ** 2 / 12, turn)


def draw_masks(coefficients: Array, prototypes: Array, boxes: Array, stride: tuple[float, float]) -> Array:
    """`[n,h,w]` from `[n,M]` and `[M,h,w]`, and 0 outside the boxes. `stride` is a mask pixel's height and width."""
    y, x = np.indices(prototypes.shape[1:])
    left, top, right, bottom = (boxes / np.array(stride[::-1] * 2, np.float32)).T[..., None, None]
    inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
    return np.where(inside, np.tensordot(coefficients, prototypes, 1), np.float32(0))


def find_candidates(boxes: Array, scores: Array, settings: NmsSettings) -> Detections:
    """One image's pairs of box and class, best first and up to any `max_candidates`, from `[N,4]` and `[N,C]`."""
    rows, classes = np.nonzero(scores > np.float32(settings.score_threshold))
    if not settings.multi_label:
        rows = np.unique(rows)
        classes = np.nanargmax(scores[rows], axis=1)
    order = np.argsort(-scores[rows, classes], kind="stable")[: settings.max_candidates]
    rows, classes = rows[order], classes[order]
    return Detections(boxes[rows], scores[rows, classes], classes, rows)


def suppress(candidates: Detections, settings: NmsSettings) -> Detections:
    """There may be millions of candidates, so they are taken in blocks until the output is full."""
    rotated = "angles" in candidates.extras
    kept: list[int] = []
    suppressors: list[int] = []

    def struck(by: Detections, block: Detections) -> Array:
        rivals = np.equal.outer(by.classes, block.classes) | settings.class_agnostic
        return np.asarray(((by.overlaps(block) > np.float32(settings.iou_threshold)) & rivals).any(axis=0))

    for first in range(0, len(candidates), _BLOCK):
        block = candidates[first : first + _BLOCK]
        alive = np.ones(len(block), dtype=bool)
        for start in range(0, len(suppressors), _FEW):  # the best few tend to strike out most of a block
            alive[alive] = ~struck(candidates[suppressors[start : start + _FEW]], block[alive])
        for row, label in enumerate(block.classes):
            if not (alive[row] or rotated):
                continue
            if alive[row] and (candidates.classes[kept] == label).sum() < (settings.max_per_class or np.inf):
                kept.append(first + row)
            if len(kept) == settings.max_detections:
                return candidates[kept]
            suppressors.append(first + row)
            later = row + 1 + np.flatnonzero(alive[row + 1 :])
            if later.size:
                alive[later] = ~struck(block[[row]], block[later])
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


def pad_extra(images: list[Detections], kind: str, size: int) -> Array:
    """One kind of extra, with `size` rows for each image."""
    padded = np.zeros((len(images), size, *images[0].extras[kind].shape[1:]), np.float32)
    for slot, image in enumerate(images):
        padded[slot, : len(image)] = image.extras[kind]
    return padded


def flatten(images: list[Detections]) -> tuple[Array, Array, Array, Array]:
    """Batch indices, boxes, scores and classes with one row for each detection."""
    counts, boxes, scores, classes = pad(images, max(map(len, images)))
    used = np.arange(scores.shape[1]) < counts
    return np.nonzero(used)[0].astype(np.int32), boxes[used], scores[used], classes[used]

"""A detector's mAP: of its boxes, and of its masks or keypoints where the labels have those."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.answers import Answer
from trt_pipeline.tasks.detection.average_precision import Annotation, AveragePrecision
from trt_pipeline.tasks.detection.objects import Objects, known_extras
from trt_pipeline.tasks.scoring import Scorer, Truth

#: Published figures keep scores down to 0.001. Up to this, the difference is small.
_LOW_THRESHOLD = 0.01


class DetectionScorer(Scorer):
    main = "map"

    def __init__(self, layout: DetectionOutputs) -> None:
        extras = [extra for kind, extra in known_extras().items() if kind in layout.extras]
        if not all(extra.upright for extra in extras):
            raise InputError("COCO's mAP is not defined for rotated boxes. Remove the evaluate section.")
        self._layout = layout
        self._boxes = AveragePrecision("bbox")
        self._others = {extra.coco: AveragePrecision(extra.coco.iou_type) for extra in extras if extra.coco}
        self._unlabelled: list[str] = []

    def add(self, truth: Truth, answer: Answer) -> None:
        assert isinstance(answer, Objects)
        assert truth.objects is not None
        found = answer.detections
        rows = np.flatnonzero(np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores)).tolist()
        results = [_result(found.boxes[row], found.scores[row], found.classes[row]) for row in rows]
        self._boxes.add(truth.objects, results, answer.size)
        for metric in list(self._others):
            if all(metric.field in one for one in truth.objects):
                extra = next(extra for extra in answer.extras if extra.coco == metric)
                fuller = [result | extra.to_coco(answer, row) for row, result in zip(rows, results, strict=True)]
                self._others[metric].add(list(map(_counting_points, truth.objects)), fuller, answer.size)
            else:
                del self._others[metric]
                self._unlabelled.append(metric.field)

    def metrics(self) -> dict[str, float]:
        if not self._by_class:
            raise InputError("the labels have no object in any of these photos. Check the images and the labels.")
        tables = {"": self._by_class} | {metric.prefix: scores.by_class() for metric, scores in self._others.items()}
        metrics: dict[str, float] = {}
        for prefix, table in tables.items():
            if table:
                precisions = np.mean(list(table.values()), axis=0)
                metrics |= {f"{prefix}map": float(precisions.mean()), f"{prefix}map50": float(precisions[0])}
        return metrics

    def by_class(self) -> dict[int, float]:
        return {category: float(precisions.mean()) for category, precisions in self._by_class.items()}

    def resampled(self, counts: Array) -> Array:
        return self._boxes.resampled(counts)

    def notes(self) -> list[str]:
        notes = [f'some labels have no "{field}", so that was not scored.' for field in self._unlabelled]
        if (threshold := self._layout.score_threshold or 0) > _LOW_THRESHOLD:
            notes.append(
                f"the recipe's score_threshold of {threshold:g} makes mAP lower than published figures, which keep "
                "scores down to 0.001. Set that to compare with them."
            )
        return notes

    @cached_property
    def _by_class(self) -> dict[int, Array]:
        return self._boxes.by_class()


def _result(corners: Array, score: float, category: float) -> dict[str, Any]:
    x, y, right, bottom = corners.tolist()
    box = [x, y, right - x, bottom - y]
    return {"bbox": box, "area": abs(box[2] * box[3]), "score": float(score), "category_id": int(category)}


def _counting_points(label: Annotation) -> Annotation:
    """pycocotools needs the number of labelled keypoints, which many tools leave out."""
    return {"num_keypoints": np.count_nonzero(label.get("keypoints", [])[2::3]), **label}

"""COCO's average precision, by pycocotools, a photo at a time.

Each photo's detections are matched as they come, and only 14 bytes of each are kept: its photo, class and
score, and a bit for each IoU threshold that says whether it hit, and another whether it is to be ignored.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trt_pipeline.errors import InputError
from trt_pipeline.shapes import Array

Annotation = Mapping[str, Any]

_FOUND = np.dtype([("photo", "i4"), ("category", "i2"), ("score", "f4"), ("hits", "u2"), ("ignored", "u2")])
_WANTED = np.dtype([("photo", "i4"), ("category", "i2")])
_BITS = 1 << np.arange(10)[:, None]
_RECALLS = np.linspace(0, 1, 101)
#: Resamples are scored in groups that need about this many numbers.
_CHUNK = 1 << 18


@dataclass
class AveragePrecision:
    iou_type: str
    _photos: int = 0
    _found: bytearray = field(default_factory=bytearray)
    _wanted: bytearray = field(default_factory=bytearray)

    def add(self, labels: Sequence[Annotation], results: Sequence[Annotation], size: tuple[int, int]) -> None:
        photo, wanted = self._photos, []
        for match in self._match(labels, results, size):
            rows = np.empty(len(match["dtScores"]), _FOUND)
            rows["photo"], rows["category"], rows["score"] = photo, match["category_id"], match["dtScores"]
            rows["hits"] = ((match["dtMatches"] > 0) * _BITS).sum(axis=0)
            rows["ignored"] = (match["dtIgnore"] * _BITS).sum(axis=0)
            self._found += rows.tobytes()
            wanted += [(photo, match["category_id"])] * int(np.sum(match["gtIgnore"] == 0))
        self._wanted += np.array(wanted, _WANTED).tobytes()
        self._photos += 1

    def by_class(self) -> dict[int, Array]:
        """The AP at each IoU threshold from 0.5 to 0.95, for each class that has labels."""
        return {
            category: np.array([self._at_threshold(found, len(wanted), bit) for bit in _BITS[:, 0]])
            for category, found, wanted in self._classes()
        }

    def resampled(self, counts: Array) -> Array:
        """The mAP with each photo counted as often as a row of `counts` says.

        pycocotools would take minutes over hundreds of resamples, so this weighs its matches instead.
        """
        totals, classes = np.zeros(len(counts)), np.zeros(len(counts))
        for _, found, wanted in self._classes():
            step = max(_CHUNK // max(len(found), 1), 1)
            labels = counts[:, wanted["photo"]].sum(axis=1, dtype=np.float64)
            for start in range(0, len(counts), step):
                part = slice(start, start + step)
                totals[part] += _weighted(found, counts[part][:, found["photo"]], labels[part])
            classes += labels > 0
        return np.asarray(totals / np.maximum(classes, 1))

    def _at_threshold(self, found: Array, labels: int, bit: int) -> float:
        """One class's AP. All thresholds at once would take ten times the memory."""
        evaluation = self._evaluation(None, None, [0])
        evaluation._paramsEval = params = evaluation.params  # which `evaluate` would have set
        # The matches are made, so only the number of thresholds counts, and no limit on results applies.
        params.iouThrs, params.maxDets = params.iouThrs[:1], [len(found)]
        hits, ignored = (found[name][None] & bit > 0 for name in ("hits", "ignored"))
        matches = {"dtScores": found["score"], "dtMatches": hits, "dtIgnore": ignored, "gtIgnore": np.zeros(labels)}
        evaluation.evalImgs = [matches]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.accumulate()
        return float(evaluation.eval["precision"].mean())

    def _classes(self) -> Iterator[tuple[int, Array, Array]]:
        wanted, found = np.frombuffer(self._wanted, _WANTED), np.frombuffer(self._found, _FOUND)
        for category in np.unique(wanted["category"]).tolist():
            rows = found[found["category"] == category]
            yield category, rows[np.argsort(-rows["score"], kind="stable")], wanted[wanted["category"] == category]

    def _match(self, labels: Sequence[Annotation], results: Sequence[Annotation], size: tuple[int, int]) -> list[Any]:
        from pycocotools.coco import COCO

        def as_data_set(annotations: Sequence[Annotation]) -> Any:
            coco = COCO()
            coco.dataset = {
                "images": [{"id": 1, "width": size[0], "height": size[1]}],
                "annotations": [{**one, "id": number, "image_id": 1} for number, one in enumerate(annotations, 1)],
                "categories": [{"id": category} for category in categories],
            }
            coco.createIndex()
            return coco

        if not (categories := sorted({one["category_id"] for one in (*labels, *results)})):
            return []
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = self._evaluation(as_data_set(labels), as_data_set(results), categories)
            if self.iou_type == "keypoints":
                _fit_sigmas(evaluation.params, [*labels, *results])
            evaluation.evaluate()
        return [match for match in evaluation.evalImgs if match]

    def _evaluation(self, labels: Any, results: Any, categories: list[int]) -> Any:
        """For one photo, objects of any size, and COCO's usual limit on results."""
        from pycocotools.cocoeval import COCOeval

        evaluation = COCOeval(labels, results, self.iou_type)
        params = evaluation.params
        params.imgIds, params.catIds = [1], categories
        params.areaRng, params.maxDets = params.areaRng[:1], params.maxDets[-1:]
        return evaluation


def _fit_sigmas(params: Any, annotations: Sequence[Annotation]) -> None:
    """COCO's are for a person's 17 points. Any other number of points shares 1 equally, as in Ultralytics."""
    points, *others = sorted({len(one["keypoints"]) // 3 for one in annotations})
    if others:
        raise InputError(f"the model and the labels have {points} and {others[0]} keypoints. Use labels that fit it.")
    if points != len(params.kpt_oks_sigmas):
        params.kpt_oks_sigmas = np.full(points, 1 / points)


def _weighted(found: Array, weights: Array, labels: Array) -> Array:
    """One class's AP for each row of `weights`. Precision only peaks at hits, so only those are looked at."""
    seen, total = np.cumsum(weights, axis=1, dtype=np.float64), np.zeros(len(weights))
    for bit in _BITS[:, 0]:
        ignored = np.flatnonzero(found["ignored"] & bit)
        hits = np.flatnonzero(found["hits"] & ~found["ignored"] & bit)
        skipped = np.pad(np.cumsum(weights[:, ignored], axis=1, dtype=np.float64), [(0, 0), (1, 0)])
        right = np.cumsum(weights[:, hits], axis=1, dtype=np.float64)
        precision = right / np.maximum(seen[:, hits] - skipped[:, np.searchsorted(ignored, hits)], 1)
        best_from = np.pad(np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1], [(0, 0), (0, 1)])
        recall = right / np.maximum(labels, 1)[:, None]
        # Rows are laid end to end, so that one search serves them all.
        offsets = np.arange(len(weights))[:, None]
        places = np.searchsorted((recall + 2 * offsets).reshape(-1), _RECALLS + 2 * offsets) - offsets * len(hits)
        total += np.take_along_axis(best_from, places, axis=1).mean(axis=1)
    return total / len(_BITS)

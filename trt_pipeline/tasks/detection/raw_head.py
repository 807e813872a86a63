"""A YOLO head with no NMS after it. Nearly all of it is background, so the few boxes that count are decoded."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from trt_pipeline.ops.nms.settings import NmsSettings
from trt_pipeline.oracle.nms import find_candidates, suppress
from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.records.head import BoxFormat, Head, Part
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.answers import Answer
from trt_pipeline.tasks.detection.detections import NO_DETECTION, DetectionsTask, median_shift
from trt_pipeline.tasks.detection.head import head_boxes, head_scores, head_table
from trt_pipeline.tasks.detection.objects import Objects
from trt_pipeline.tasks.tally import CHANCE, Tally, tally_answers
from trt_pipeline.tasks.task import Measure
from trt_pipeline.tasks.tensor import Tensor

#: A box counts if either side gives it this score, which is below the thresholds that services use.
_COUNTS_FROM = 0.1
_USUAL_THRESHOLD = 0.25
_USUAL_NMS = NmsSettings(score_threshold=_USUAL_THRESHOLD, iou_threshold=0.45, max_detections=100)


class RawHeadSettings(Record):
    """The C++ self-test reads these too."""

    channel_axis: int
    objectness: bool
    classes: int
    box_format: BoxFormat = "centre"
    extras: str = "none"
    normalised: bool = False


class RawHead(Tensor):
    kind = "raw_head"
    measures = Tensor.measures | {
        "box_shift": DetectionsTask.measures["box_shift"],
        "score_error": DetectionsTask.measures["score_error"],
        "score_drift": Measure("relative error of the scores that count"),
    }
    quantised = Tolerance(relative=0.15, column=1.0, agreement=0.9, each_class=0.9)
    classes_by_batch = False

    @cached_property
    def _settings(self) -> RawHeadSettings:
        return RawHeadSettings.model_validate(self.found.settings)

    def _decode(self, values: Array) -> tuple[Array, Array]:
        """Corners `[B,N,4]` and scores `[B,N,C]`."""
        parts = (Part(tensor=self.name, channel_axis=self._settings.channel_axis),)
        head = Head(parts=parts, **self._settings.model_dump(include={"objectness", "classes", "box_format"}))
        table = head_table(head, {self.name: values})
        return head_boxes(head, table, None), head_scores(head, table)

    @property
    def judges_answers(self) -> bool:
        return True

    @property
    def overlays(self) -> bool:
        return self._settings.extras == "none"

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        if self._settings.extras != "none":
            return super().answers(outputs, samples)
        images = zip(*self._decode(outputs[self.name]), strict=True)
        found = (suppress(find_candidates(boxes, scores, _USUAL_NMS), _USUAL_NMS) for boxes, scores in images)
        return [Objects(image, normalised=("boxes",) if self._settings.normalised else ()) for image in found]

    def missing_evidence(self, expected: Tensors, *, quantised: bool) -> str:
        """Quantising fits the ranges to the samples, so it would clip away the objects that they lack."""
        if not quantised or (self._decode(expected[self.name])[1] > _COUNTS_FROM).any():
            return ""
        return f'"{self.name}" scores no box above {_COUNTS_FROM}, so {NO_DETECTION}'

    def measure(self, expected: Array, actual: Array) -> dict[str, float]:
        """Rows keep their places, so no near tie in an NMS can come between the two sides."""
        metrics = super().measure(expected, actual)
        boxes, moves, scores, changes = [], [], [], []
        for slot in range(len(expected)):
            (wanted, before), (got, after) = (self._decode(side[slot : slot + 1]) for side in (expected, actual))
            pairs = np.maximum(before, after) > _COUNTS_FROM
            rows = pairs.any(axis=2)
            boxes.append(wanted[rows])
            moves.append(got[rows] - wanted[rows])
            scores.append(np.maximum(before[pairs], after[pairs]))
            changes.append(after[pairs] - before[pairs])
        if not any(map(len, scores)):
            return metrics
        change = np.concatenate(changes)
        return metrics | {
            "box_shift": median_shift(np.concatenate(boxes), np.concatenate(moves)),
            "score_error": float(np.abs(change).max()),
            "score_drift": float(np.linalg.norm(change) / np.linalg.norm(np.concatenate(scores))),
        }

    def count(self, expected: Array, actual: Array, real: Array | None) -> tuple[dict[str, float], Tally | None]:
        """Each class that an image shows is one answer, which is lost if its best score is halved."""
        metrics, _ = super().count(expected, actual, real)
        if self.tolerance.each_class is None or not expected.size:
            return metrics, None
        before, after = (np.array([self._best_scores(image) for image in side]) for side in (expected, actual))
        shown = before > _USUAL_THRESHOLD
        rows, classes = np.nonzero(shown)
        return metrics, tally_answers(rows, classes, (after < before / 2)[shown], len(expected), CHANCE)

    def _best_scores(self, image: Array) -> Array:
        return np.asarray(self._decode(image[None])[1][0].max(axis=0))

    def measurable(self, examples: Sequence[Array]) -> set[str]:
        return super().measurable(examples) | {"each_class"}

    def implied_limits(self, relative: float) -> dict[str, float]:
        # Coordinates that leave the head in FP16 are only good to half a pixel, which is much for a small box.
        limits = {"box_shift": 1.5 * relative, "score_error": 2 * relative, "score_drift": 2 * relative}
        return super().implied_limits(relative) | limits


KIND = RawHead

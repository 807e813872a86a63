"""Detections: counts, boxes, scores and classes in four outputs, and whatever rides along with them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trt_pipeline.errors import quoted
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import Comparison, DetectionOutputs, DetectionTolerance
from trt_pipeline.shapes import Array, Tensors, format_shape
from trt_pipeline.tasks.answers import Answer, ClassNames
from trt_pipeline.tasks.detection.candidates import Candidates
from trt_pipeline.tasks.detection.matching import Matching, match
from trt_pipeline.tasks.detection.objects import Objects, known_extras
from trt_pipeline.tasks.detection.scorer import DetectionScorer
from trt_pipeline.tasks.scoring import Scorer
from trt_pipeline.tasks.tally import Tallied, Tally, tally_answers
from trt_pipeline.tasks.task import EACH_CLASS, Measure, Metrics, Task

NO_DETECTION = (
    "no sample had a detection, and agreeing on empty results is not evidence. "
    "Add samples in which the model finds something."
)
#: Objects in one photo are lost together, so chance explains more than among independent answers.
_CHANCE = 1.5
_CROWDED = (
    "reached max_candidates, so NMS never saw the lower scores and detections may be lost. "
    "Raise max_candidates or score_threshold."
)


class DetectionsTask(Task):
    kind = name = "detections"
    measures = {
        "expected": Measure("detections expected", "count", brief="{:.0f} detections"),
        "found": Measure("found", "count"),
        "unmatched": Measure("unmatched", "count", noise=0),
        "box_error": Measure("box error", noise=1e-3, brief="boxes within {:.2g}"),
        "box_shift": Measure("median box shift"),
        "score_error": Measure("score error", noise=1e-5, brief="scores within {:.2g}"),
        "each_class": EACH_CLASS,
    }
    main_measure = "score_error"
    drawn = True
    #: The default limits of an INT8 or FP8 graph, over all samples together.
    quantised = DetectionTolerance(iou=0.6, score=0.15, unmatched=0.1, shift=0.05)

    def __init__(self, layout: DetectionOutputs, tolerance: DetectionTolerance) -> None:
        self.layout, self.tolerance = layout, tolerance
        self.outputs, self.context = (*layout.names, *layout.extras.values()), (layout.candidates,)
        self.extras = [extra for kind, extra in known_extras().items() if kind in layout.extras]
        self.measures = self.measures | {name: one for extra in self.extras for name, one in extra.measures.items()}
        if layout.layout == "flat":
            self.unbatched = f'{quoted(layout.names)} have a row for each detection. Give nms "outputs: padded".'

    @property
    def class_count(self) -> int:
        return self.layout.class_count or 0

    def compare(self, expected: Tensors, actual: Tensors) -> Comparison:
        if problem := _malformed(expected, actual, self.layout):
            return Comparison(output=self.name, passed=False, problem=problem)
        images = max(len(split_by_image(side, self.layout)) for side in (expected, actual))
        wanted, got = ([*map(self._grown, split_by_image(side, self.layout, images))] for side in (expected, actual))
        matchings = [
            match(wanted[slot], got[slot], self._candidates(expected, slot), self.layout, self.tolerance)
            for slot in range(images)
        ]
        unmatched = [
            f"image {slot} {verb} {_describe(detections, row)}"
            for slot, matching in enumerate(matchings)
            for verb, detections in (("lost", matching.lost), ("gained", matching.gained))
            for row in range(len(detections))
        ]
        counts = {"expected": sum(map(len, wanted)), "found": sum(map(len, got)), "unmatched": len(unmatched)}
        metrics = {name: float(count) for name, count in counts.items()} | self._errors(matchings)
        comparison = self.verdict(metrics, empty=counts["expected"] == counts["found"] == 0)
        if len(unmatched) > self.tolerance.unmatched * counts["expected"]:
            more = f", and {len(unmatched) - 2} more have no partner" if len(unmatched) > 2 else ""
            comparison = comparison.model_copy(update={"problem": "; ".join(unmatched[:2]) + more})
        return Tallied.of(comparison, _tally(matchings)) if self.tolerance.unmatched and matchings else comparison

    def within_chance(self, metrics: Metrics, samples: int) -> set[str]:
        spare = _CHANCE * math.sqrt(max(metrics["expected"], 1))
        is_beyond = metrics["unmatched"] > self.limits(metrics)["unmatched"] + spare
        # Pairs are within the limit on scores by definition, and among many one always comes close to it.
        return {"score_error"} if is_beyond else {"score_error", "expected", "found", "unmatched"}

    def limits(self, metrics: Metrics) -> dict[str, float]:
        limits = {
            "unmatched": self.tolerance.unmatched * metrics.get("expected", 0),
            "box_shift": self.tolerance.shift_limit,
            "score_error": self.tolerance.score,
            "each_class": 1 - self.tolerance.unmatched,
        }
        limits |= {name: limit for extra in self.extras for name, limit in extra.limits(self.tolerance).items()}
        return {name: limit for name, limit in limits.items() if name in metrics}

    def answers(self, outputs: Tensors, samples: int) -> list[Answer]:
        region = None if self.layout.mask_region is None else np.array(self.layout.mask_region)
        order = [1, 0, 3, 2] if self.layout.y_first else [0, 1, 2, 3]
        images = split_by_image(outputs, self.layout, samples)
        upright = (replace(image, boxes=image.boxes[:, order]) for image in images)
        return [Objects(image, region, normalised=self.layout.normalised) for image in upright]

    def is_readable(self, expected: Tensors, actual: Tensors, samples: int) -> bool:
        if self.layout.layout == "padded" or not set(self.outputs) <= set(actual):
            return super().is_readable(expected, actual, samples)
        slots = actual[self.layout.counts]
        alike = all(actual[name].shape == (slots.size, *expected[name].shape[1:]) for name in self.outputs)
        return alike and bool((slots < samples).all())

    def scorer(self, names: ClassNames) -> Scorer:
        return DetectionScorer(self.layout)

    def warnings(self, expected: Tensors, samples: Sequence[str]) -> dict[str, list[str]]:
        if (candidates := Candidates.among(expected)) is None:
            return {}
        return {_CROWDED: list(itertools.compress(samples, candidates.at_limit))}

    def missing_evidence(self, expected: Tensors, *, quantised: bool) -> str:
        if any(map(len, split_by_image(expected, self.layout))):
            return ""
        return f"{NO_DETECTION} If these show objects, check their preprocessing, the head's layout and the threshold."

    def empty_warning(self) -> str:
        return NO_DETECTION

    def _candidates(self, expected: Tensors, slot: int) -> Detections | None:
        found = candidates.in_image(slot) if (candidates := Candidates.among(expected)) else None
        return None if found is None else self._grown(found)

    def _grown(self, found: Detections) -> Detections:
        if not self.layout.min_side:
            return found
        spare = np.maximum(self.layout.min_side - (found.boxes[:, 2:] - found.boxes[:, :2]), 0) / 2
        return replace(found, boxes=found.boxes + np.concatenate([-spare, spare], axis=1))

    def _errors(self, matchings: Sequence[Matching]) -> dict[str, float]:
        pairs = [(matching.expected, matching.actual) for matching in matchings if len(matching.expected)]
        if not pairs:
            return {"box_error": 0.0, "score_error": 0.0}
        boxes = np.concatenate([wanted.boxes for wanted, _ in pairs])
        moves = boxes - np.concatenate([got.boxes for _, got in pairs])
        errors = {
            "box_error": float(np.abs(moves).max()),
            "box_shift": median_shift(boxes, moves),
            "score_error": max(float(np.abs(a.scores - b.scores).max()) for a, b in pairs),
        }
        for extra in self.extras:
            measured = [extra.measure(*pair) for pair in pairs]
            errors |= {name: self.measures[name].worst([one[name] for one in measured]) for name in measured[0]}
        return errors


def median_shift(boxes: Array, moves: Array) -> float:
    """A small shift of every box leaves each IoU high, and is still no rounding error."""
    sides = np.tile(np.abs(boxes[:, 2:] - boxes[:, :2]), 2)
    shares = np.divide(np.abs(moves), sides, out=np.zeros(sides.shape), where=sides > 0)
    return float(np.median(shares.max(axis=1)))


def split_by_image(outputs: Tensors, layout: DetectionOutputs, images: int = 0) -> list[Detections]:
    """Each image's detections. Flat outputs do not show trailing empty images, so pass their number."""
    counts, boxes, scores, classes = (outputs[name] for name in layout.names)
    extras = {kind: outputs[name] for kind, name in layout.extras.items()}
    everything = Detections(boxes, scores, classes, extras=extras)
    if layout.layout == "flat":
        return [everything[counts == slot] for slot in range(max(images, int(counts.max(initial=-1)) + 1))]
    return [everything[np.array(slot)][: int(count)] for slot, count in enumerate(counts.reshape(-1))]


def _tally(matchings: Sequence[Matching]) -> Tally:
    answers = [
        (slot, label, lost)
        for slot, matching in enumerate(matchings)
        for lost, detections in enumerate((matching.expected, matching.lost))
        for label in detections.classes
    ]
    rows, classes, losses = np.array(answers, np.int64).reshape(-1, 3).T
    return tally_answers(rows, classes, losses, len(matchings), _CHANCE)


def _malformed(expected: Tensors, actual: Tensors, layout: DetectionOutputs) -> str:
    """Why `actual` breaks the output contract, whatever it detected."""
    for name in (*layout.names, *layout.extras.values()):
        if not (np.isfinite(expected[name]).all() and np.isfinite(actual[name]).all()):
            return f'"{name}" has values that are not finite'
        wanted, got = expected[name].shape, actual[name].shape
        if layout.layout == "flat":
            wanted = (len(actual[layout.counts]), *wanted[1:])
        if wanted != got:
            return f'"{name}" has shape {format_shape(got)}, not {format_shape(wanted)}'
    counts, *columns = (actual[name] for name in layout.names)
    if counts.min(initial=0) < 0 or (layout.layout == "padded" and counts.max(initial=0) > columns[1].shape[1]):
        return f'"{layout.counts}" is out of range'
    if layout.layout == "padded":
        rows = np.arange(columns[1].shape[1])
        spare, unused = (rows >= side[layout.counts].reshape(-1, 1) for side in (expected, actual))
        # A model that counts classes from 1 pads them with 1.
        padding = {*expected[layout.classes][spare].tolist(), *columns[2][unused].tolist()}
        if len(padding) > 1 or any(column[unused].any() for column in columns[:2]):
            return "rows past the count are not zero"
    if any((np.diff(image.scores) > 0).any() for image in split_by_image(actual, layout)):
        return "scores are not in descending order"
    return ""


def _describe(detections: Detections, row: int) -> str:
    corners = ", ".join(f"{value:.4g}" for value in detections.boxes[row])
    return f"class {int(detections.classes[row])} with score {detections.scores[row]:.3f} at ({corners})"

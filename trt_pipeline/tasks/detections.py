"""Comparing detections as sets, since a rounding error may reorder them."""

from __future__ import annotations

import numpy as np

from trt_pipeline.oracle.nms import Detections, pad, pairwise_iou
from trt_pipeline.records.comparison import Comparison, DetectionOutputs, DetectionTolerance
from trt_pipeline.shapes import Array, Tensors, format_shape

#: The key under which an oracle adds the boxes that entered NMS, as `[B,M,6]`: corners, score and class.
#: Unused rows have class -1.
CANDIDATES = "<nms candidates>"


def pack_candidates(images: list[Detections], size: int) -> Array:
    counts, boxes, scores, classes = pad(images, size)
    classes = np.where(np.arange(size) < counts, classes, -1)
    return np.concatenate([boxes, scores[..., None], classes[..., None]], axis=-1, dtype=np.float32)


def split_by_image(outputs: Tensors, layout: DetectionOutputs, images: int = 0) -> list[Detections]:
    """Each image's detections. Flat outputs do not show trailing empty images, so pass their number."""
    counts, boxes, scores, classes = (outputs[name] for name in layout.names)
    if layout.layout == "flat":
        everything = Detections(boxes, scores, classes)
        return [everything[counts == slot] for slot in range(max(images, int(counts.max(initial=-1)) + 1))]
    return [
        Detections(boxes[slot], scores[slot], classes[slot])[: int(count)]
        for slot, count in enumerate(counts.reshape(-1))
    ]


def compare_detections(
    expected: Tensors, actual: Tensors, layout: DetectionOutputs, tolerance: DetectionTolerance
) -> Comparison:
    """Pair detections by class, IoU and score. Only a score at a threshold excuses one from having a partner."""
    if problem := _malformed(expected, actual, layout):
        return Comparison(output="detections", passed=False, problem=problem)
    images = max(len(split_by_image(side, layout)) for side in (expected, actual))
    metrics = {"expected": 0.0, "found": 0.0, "unmatched": 0.0, "box_error": 0.0, "score_error": 0.0}
    problems = []
    sides = zip(split_by_image(expected, layout, images), split_by_image(actual, layout, images), strict=True)
    for slot, (wanted, got) in enumerate(sides):
        alike = _alike(wanted, got, tolerance)
        allowed = alike.copy()
        if CANDIDATES in expected and slot < len(expected[CANDIDATES]):
            allowed |= _tied(wanted, got, expected[CANDIDATES][slot], layout, tolerance)
        must_find = wanted.scores > _cutoff(got, layout) + tolerance.score
        must_explain = got.scores > _cutoff(wanted, layout) + tolerance.score
        rows, columns = _assign(allowed * (2 * (1 + must_find[:, None] + must_explain) + _closeness(wanted, got)))
        must_find[rows] = must_explain[columns] = False
        problems += [f"image {slot} lost {_describe(wanted, row)}" for row in np.flatnonzero(must_find)]
        problems += [f"image {slot} gained {_describe(got, row)}" for row in np.flatnonzero(must_explain)]

        same = alike[rows, columns]
        for metric, errors in (
            ("box_error", wanted.boxes[rows[same]] - got.boxes[columns[same]]),
            ("score_error", wanted.scores[rows[same]] - got.scores[columns[same]]),
        ):
            metrics[metric] = max(metrics[metric], float(np.abs(errors).max(initial=0)))
        metrics["expected"] += len(wanted)
        metrics["found"] += len(got)
    metrics["unmatched"] = len(problems)
    passed = len(problems) <= tolerance.unmatched * metrics["expected"]
    more = f", and {len(problems) - 2} more have no partner" if len(problems) > 2 else ""
    return Comparison(
        output="detections",
        passed=passed,
        metrics=metrics,
        problem="" if passed else "; ".join(problems[:2]) + more,
        empty=metrics["expected"] == metrics["found"] == 0,
    )


def _malformed(expected: Tensors, actual: Tensors, layout: DetectionOutputs) -> str:
    """Why `actual` breaks the output contract, whatever it detected."""
    for name in layout.names:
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


def _cutoff(detections: Detections, layout: DetectionOutputs) -> float:
    """The score below which this list would not show a detection: the threshold, or its last row if full."""
    if len(detections) >= layout.max_detections:
        return float(detections.scores[-1])
    return -np.inf if layout.score_threshold is None else layout.score_threshold


def _rivals(first: Detections, second: Detections, tolerance: DetectionTolerance) -> Array:
    close: Array = np.abs(first.scores[:, None] - second.scores) <= tolerance.score
    return close & np.equal.outer(first.classes, second.classes)


def _closeness(first: Detections, second: Detections) -> Array:
    """IoU, except that boxes without area can still be identical."""
    identical = np.isclose(first.boxes[:, None], second.boxes, rtol=1e-5, atol=1e-6).all(axis=-1)
    return np.where(identical, 1.0, pairwise_iou(first.boxes, second.boxes))


def _alike(first: Detections, second: Detections, tolerance: DetectionTolerance) -> Array:
    return _rivals(first, second, tolerance) & (_closeness(first, second) >= tolerance.iou)


def _tied(
    wanted: Detections,
    got: Detections,
    packed: Array,
    layout: DetectionOutputs,
    tolerance: DetectionTolerance,
) -> Array:
    """Pairs where `got` holds a box that the oracle also saw, and suppressed by a margin within the tolerance.

    For such a box the winner's score is the threshold, and rounding may put it on either side.
    """
    packed = packed[packed[:, 5] >= 0]
    seen = Detections(packed[:, :4], packed[:, 4], packed[:, 5])
    beaten = _rivals(wanted, seen, tolerance) & (pairwise_iou(wanted.boxes, seen.boxes) > layout.iou_threshold)
    return (beaten.astype(np.float32) @ _alike(seen, got, tolerance)) > 0


def _assign(worth: Array) -> tuple[Array, Array]:
    """The one-to-one pairing of greatest worth, among pairs that are worth anything."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only detectors need it

    rows, columns = linear_sum_assignment(worth, maximize=True)
    paired = worth[rows, columns] > 0
    return rows[paired], columns[paired]


def _describe(detections: Detections, row: np.intp) -> str:
    corners = ", ".join(f"{value:.4g}" for value in detections.boxes[row])
    return f"class {int(detections.classes[row])} with score {detections.scores[row]:.3f} at ({corners})"

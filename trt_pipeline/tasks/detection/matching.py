"""Pairing one image's detections with the reference's, as sets, since a rounding error may reorder them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_pipeline.oracle.nms import Detections, pairwise_iou
from trt_pipeline.records.comparison import DetectionOutputs, DetectionTolerance
from trt_pipeline.shapes import Array

#: The largest ratio of a box's sides when it is compared.
_THINNEST = 5
#: How far below a box's best score its second may be, and still be shown to the comparison.
_CLOSE_SECOND = 0.05


@dataclass(frozen=True)
class Matching:
    #: The detections that both sides have, row for row.
    expected: Detections
    actual: Detections
    lost: Detections
    gained: Detections


def match(
    wanted: Detections,
    got: Detections,
    candidates: Detections | None,
    layout: DetectionOutputs,
    tolerance: DetectionTolerance,
) -> Matching:
    """Pair detections by class, IoU and score. Only a near tie at a threshold excuses one from having a partner."""
    alike = _alike(wanted, got, tolerance)
    allowed = alike if candidates is None else alike | _tied(wanted, got, candidates, layout, tolerance)
    must_find = wanted.scores > _cutoff(got, layout) + tolerance.score
    must_explain = got.scores > _cutoff(wanted, layout) + tolerance.score
    rows, columns = _assign(allowed * (2 * (1 + must_find[:, None] + must_explain) + closeness(wanted, got)))
    must_find[rows] = must_explain[columns] = False
    same = alike[rows, columns]
    if layout.iou_threshold < 1:
        beaten = None if candidates is None else _beaten(candidates, wanted, layout, tolerance)
        must_explain[must_explain] = ~_may_survive(got[must_explain], got, beaten, layout, tolerance)
        must_find[must_find] = ~_may_be_suppressed(wanted[must_find], got[~must_explain], layout, tolerance)
        if candidates is not None:  # it may also have been suppressed as the class that it ties with
            suppressed = _may_be_suppressed(candidates, got[~must_explain], layout, tolerance)
            must_find &= ~(_other_class(wanted, candidates, tolerance) & suppressed).any(axis=1)
    return Matching(wanted[rows[same]], got[columns[same]], wanted[must_find], got[must_explain])


def _beaten(
    seen: Detections, wanted: Detections, layout: DetectionOutputs, tolerance: DetectionTolerance
) -> Detections:
    """The boxes, in any of their classes, that one of their own class suppressed. A tie spares no others."""
    if "angles" in wanted.extras:  # a rotated box may be suppressed by one that did not survive either
        return seen
    dropped = seen[~_among(seen, wanted)]
    suppressed = dropped[_may_be_suppressed(dropped, wanted, layout, tolerance)]
    return seen[np.asarray(_same_box(seen, suppressed).any(axis=1))]


def _same_box(first: Detections, second: Detections) -> Array:
    return np.asarray((first.boxes[:, None] == second.boxes).all(axis=-1))


def _among(seen: Detections, kept: Detections) -> Array:
    return np.asarray((_same_box(seen, kept) & np.equal.outer(seen.classes, kept.classes)).any(axis=1))


def _may_survive(
    gained: Detections,
    kept: Detections,
    seen: Detections | None,
    layout: DetectionOutputs,
    tolerance: DetectionTolerance,
) -> Array:
    """An IoU at the threshold may spare a box that the reference suppressed, and so set off other changes."""
    margin, overlaps = 2 * tolerance.shift_limit, _overlaps(gained, kept)  # both boxes move
    alone = (overlaps > min(layout.iou_threshold + margin, 0.999)).sum(axis=1) <= 1  # each overlaps itself
    if seen is not None:
        return np.asarray(alone & _alike(gained, seen, tolerance).any(axis=1))
    return np.asarray(alone & ((np.abs(overlaps - layout.iou_threshold) <= margin) & (overlaps > 0)).any(axis=1))


def _may_be_suppressed(
    lost: Detections, kept: Detections, layout: DetectionOutputs, tolerance: DetectionTolerance
) -> Array:
    better = kept.scores > lost.scores[:, None] - tolerance.score
    overlapping = _overlaps(lost, kept) > max(layout.iou_threshold - 2 * tolerance.shift_limit, 0)
    return np.asarray((better & overlapping).any(axis=1))


def _overlaps(first: Detections, second: Detections) -> Array:
    return np.asarray(first.overlaps(second) * np.equal.outer(first.classes, second.classes))


def _cutoff(detections: Detections, layout: DetectionOutputs) -> float:
    """The score below which this list would not show a detection: the threshold, or its last row if full."""
    if len(detections) >= layout.max_detections:
        return float(detections.scores[-1])
    return -np.inf if layout.score_threshold is None else layout.score_threshold


def _rivals(first: Detections, second: Detections, tolerance: DetectionTolerance) -> Array:
    close: Array = np.abs(first.scores[:, None] - second.scores) <= tolerance.score
    return close & np.equal.outer(first.classes, second.classes)


def closeness(first: Detections, second: Detections) -> Array:
    """IoU, except that slivers are thickened first and that boxes without area can still be identical."""
    identical = np.isclose(first.boxes[:, None], second.boxes, rtol=1e-5, atol=1e-6).all(axis=-1)
    return np.where(identical, 1.0, pairwise_iou(_thickened(first.boxes), _thickened(second.boxes)))


def _thickened(boxes: Array) -> Array:
    """Rounding moves an edge in proportion to the whole box, which can be more than a thin one's thickness."""
    centre, size = (boxes[:, :2] + boxes[:, 2:]) / 2, np.abs(boxes[:, 2:] - boxes[:, :2])
    half = np.maximum(size, size.max(axis=1, keepdims=True) / _THINNEST) / 2
    return np.concatenate([centre - half, centre + half], axis=1)


def _alike(first: Detections, second: Detections, tolerance: DetectionTolerance) -> Array:
    return _rivals(first, second, tolerance) & (closeness(first, second) >= tolerance.iou)


def _other_class(wanted: Detections, seen: Detections, tolerance: DetectionTolerance) -> Array:
    """Pairs of one box whose best two classes nearly tie. A box that is kept in both classes has no such choice."""
    close = np.abs(wanted.scores[:, None] - seen.scores) <= tolerance.score
    return np.asarray(_same_box(wanted, seen) & close & ~_among(seen, wanted))


def with_runners_up(candidates: Detections, scores: Array, limit: int) -> Detections:
    """Adds the second class of each box where that is close, in fewer than `limit` rows. `scores` is `[N,C]`."""
    others = np.where(np.arange(scores.shape[1]) == candidates.classes[:, None], -np.inf, scores[candidates.sources])
    second = Detections(candidates.boxes, others.max(axis=1), others.argmax(axis=1))
    second = second[second.scores >= candidates.scores - _CLOSE_SECOND][: max(limit - 1 - len(candidates), 0)]
    parts = ((each.boxes, each.scores, each.classes) for each in (candidates, second))
    boxes, best, classes = map(np.concatenate, zip(*parts, strict=True))
    return Detections(boxes, best, classes)


def _tied(
    wanted: Detections,
    got: Detections,
    seen: Detections,
    layout: DetectionOutputs,
    tolerance: DetectionTolerance,
) -> Array:
    """Pairs where `got` holds a box that the reference also saw, and suppressed by a margin within the tolerance.

    For such a box the winner's score is the threshold, and rounding may put it on either side.
    """
    beaten = _rivals(wanted, seen, tolerance) & (pairwise_iou(wanted.boxes, seen.boxes) > layout.iou_threshold)
    beaten |= _other_class(wanted, seen, tolerance)
    return (beaten.astype(np.float32) @ _alike(seen, got, tolerance)) > 0


def _assign(worth: Array) -> tuple[Array, Array]:
    """The one-to-one pairing of greatest worth, among pairs that are worth anything."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only detectors need it

    rows, columns = linear_sum_assignment(worth, maximize=True)
    paired = worth[rows, columns] > 0
    return rows[paired], columns[paired]

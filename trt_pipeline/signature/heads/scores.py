"""What a head's values show about its scores and extras. Each function gives the readings that they leave possible."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from trt_pipeline.oracle.nms import pairwise_iou
from trt_pipeline.records.head import Head
from trt_pipeline.shapes import Array
from trt_pipeline.signature.heads.boxes import are_normalised
from trt_pipeline.signature.heads.clues import METADATA, VALUES, with_counted_objectness
from trt_pipeline.signature.heads.seen import Seen
from trt_pipeline.tasks.detection.head import head_boxes, head_scores

#: Scores below the first are background, and those above the second show an object.
_BACKGROUND, _OBJECT = 0.1, 0.3
#: Classes that an objectness multiplies add up to more than this, even on background.
_NEGLIGIBLE = 0.05


def has_labels(seen: Seen) -> bool:
    """Whether a probability and then a whole number follow each box."""
    if seen.table.shape[2] < 6 or not seen.probable[4]:
        return False
    labels = seen.table[..., 5]
    return bool(((labels == np.rint(labels)) & (labels >= 0)).all())


def labels(head: Head, seen: Seen) -> list[Head]:
    """A list of detections comes best first. Among many scores, a column of zeros is just a class that is absent."""
    if not has_labels(seen):
        return [] if head.labelled else [head]
    column, is_sorted = seen.table[..., 5], bool((np.diff(seen.table[..., 4]) <= 0).all())
    if is_sorted or column.max() > 1:
        return [] if seen.is_dense or head.objectness else [head.settled(VALUES, labelled=True)]
    return [] if head.labelled or (head.width == 6 and not column.all()) else [head]


def extras(head: Head, seen: Seen) -> list[Head]:
    """They are the channels from the first that is no probability. Logits cannot be told from them in that way."""
    width, table = seen.table.shape[2], seen.table.reshape(-1, seen.table.shape[2])
    scores = 2 if head.labelled else int(np.cumprod(seen.probable[4:]).sum())
    spare = head.extra_channels or (width - 4 - scores if scores else 0)
    if not spare:
        return [head.settled(VALUES, extras="none")]
    if head.extra_channels and seen.probable[-spare:].all():
        return []
    # The first few coefficients may happen to lie between 0 and 1.
    if maps := [(name, count) for name, count in seen.clues.maps.items() if spare <= count < width - 4]:
        return [head.settled(VALUES, extras="masks", prototypes=name, extra_channels=count) for name, count in maps]
    if spare == 1 and np.abs(table[:, -1]).max() <= np.pi + 1e-3:
        return [head.settled(VALUES, extras="angles", extra_channels=1)]
    for values in (3, 2):
        if spare % values == 0 and _are_keypoints(table[:, -spare:].reshape(len(table), -1, values), table[:, :2]):
            shape = spare // values, values
            return [head.settled(VALUES, extras="keypoints", extra_channels=spare, keypoint_shape=shape)]
    return [] if head.extra_channels else [head.settled(VALUES, extras="unknown", extra_channels=spare)]


def _are_keypoints(points: Array, places: Array) -> bool:
    """They follow their boxes, and any third value is a confidence."""
    middle, confidence = points.mean(axis=1), points[..., 2:]
    with np.errstate(invalid="ignore", divide="ignore"):
        follow = all(np.corrcoef(middle[:, axis], places[:, axis])[0, 1] > 0.5 for axis in (0, 1))
    return follow and bool(((confidence >= 0) & (confidence <= 1)).all())


def activations(head: Head, seen: Seen) -> list[Head]:
    """Most rows find nothing. Softmax then favours its last class, and sigmoid leaves the logits below zero."""
    channels = slice(4, head.score_channels.stop)
    if seen.probable[channels].all():
        return [head.settled(VALUES, activation="none")]
    logits = seen.scores(channels)
    if (logits < 0).mean() <= 0.2:
        return []
    are_queries = len(head.parts) == 2 and not (seen.is_dense or head.objectness)
    sigmoid, softmax = head.settled(VALUES, activation="sigmoid"), head.settled(VALUES, activation="softmax")
    softmax = softmax.settled(VALUES, objectness=False, needs_nms=False)
    if are_queries and (named := seen.clues.classes) and logits.shape[1] - named in (0, 1):
        chosen = softmax if logits.shape[1] > named else sigmoid
        return [chosen.settled(METADATA, activation=chosen.activation)]
    if (logits.argmax(axis=1) == logits.shape[1] - 1).mean() > 0.5 and np.median(logits[:, -1]) > 0:
        if are_queries:
            return [softmax]
        if np.median(logits[:, 0]) > -2:  # otherwise that is an objectness, and the last class is a common one
            return []
    if np.median(logits.max(axis=1)) < 0 or (seen.is_dense and np.median(logits[:, 0]) < -2):
        return [sigmoid]
    return [softmax, sigmoid] if are_queries and are_normalised(seen.boxes) else []


def objectness(head: Head, seen: Seen) -> list[Head]:
    if head.labelled:
        return [head]
    if "objectness" in (counted := with_counted_objectness(head, seen.clues)).because:
        return [counted]
    if (shown := shows_objectness(head, seen)) is not None:
        return [head.settled(VALUES, objectness=shown)]
    is_untrained = np.median(_probabilities(head, seen)[:, 0]) >= _BACKGROUND
    if len(head.parts) > 1 or _may_be_queries(seen) or (is_untrained and head.parts[0].channel_axis == 1):
        return [head.settled("the shapes", objectness=False)]
    if seen.anchors == 3:
        return [head.settled("the three anchors in each cell", objectness=True)]
    return [head.settled("", objectness=each) for each in (True, False)]


def shows_objectness(head: Head, seen: Seen) -> bool | None:
    """Whether the first score multiplies the others, or `None` if the values do not show it.

    Where an objectness is high, so is some class. On background it is low, while the classes that it multiplies
    are not. A first class does neither.
    """
    scores = _probabilities(head, seen)
    if scores.shape[1] == 1:
        return False
    if (scores[:, 0] == 1).all():  # YOLOv6 has a column of ones
        return True
    typical, rest = np.median(scores[:, 0]), scores[:, 1:]
    best, total = np.median(rest.max(axis=1)), np.median(rest.sum(axis=1))
    if typical >= _BACKGROUND:
        return None
    table = expit(seen.table[..., 4]) if head.activation == "sigmoid" else seen.table[..., 4]
    if (objects := seen.table[table > _OBJECT][:, 5 : head.score_channels.stop]).size:
        beside = np.median((expit(objects) if head.activation == "sigmoid" else objects).max(axis=1))
        if beside < _BACKGROUND or (beside > _OBJECT and best > 10 * typical and total > _NEGLIGIBLE):
            return bool(beside > _OBJECT)
    if best > _BACKGROUND and total > _OBJECT and best > 30 * typical and not _may_be_queries(seen):
        return True
    is_like_the_others = total < _NEGLIGIBLE or 10 * typical > np.median(rest, axis=0).max()
    return False if best < _BACKGROUND and is_like_the_others else None


def has_background_class(head: Head, seen: Seen) -> bool:
    """Whether the scores add up to one and a class takes most of that, as SSD's do. It must not become detections."""
    scores = seen.scores(slice(4, head.score_channels.stop))
    if head.activation != "none" or scores.shape[1] == 1 or (scores[:, 0] == 1).all():
        return False
    slack = 2e-3 if scores.shape[1] > 2 else 1e-6  # an objectness near 0 and a single class near 1 come close
    return bool(np.allclose(scores.sum(axis=1), 1, rtol=0, atol=slack) and np.median(scores, axis=0).max() > 0.5)


def finds_little(head: Head, seen: Seen) -> bool:
    """Whether most rows are background, as those of any trained detector are."""
    return bool(np.median(head_scores(head, seen.table[:1]).max(axis=2)) < 0.25)


def suppression(head: Head, seen: Seen) -> list[Head]:
    """A head that predicts from every cell finds each object many times. Queries come in hundreds, and find it once."""
    if head.labelled:
        return [head.settled(VALUES, needs_nms=False)]
    may_be_queries = _may_be_queries(seen) or seen.count % 100 == 0
    is_dense = seen.is_dense or head.objectness or not may_be_queries or _has_duplicates(head, seen)
    return [head.settled(VALUES, needs_nms=is_dense)]


def _has_duplicates(head: Head, seen: Seen) -> bool:
    repeated = []
    for boxes, scores in zip(head_boxes(head, seen.table, None), head_scores(head, seen.table), strict=True):
        found = np.flatnonzero(scores.max(axis=1) > 0.4)
        classes = scores[found].argmax(axis=1)
        same = (pairwise_iou(boxes[found], boxes[found]) > 0.7) & np.equal.outer(classes, classes)
        repeated += (same.sum(axis=1) > 1).tolist()
    return len(repeated) >= 4 and bool(np.mean(repeated) > 0.6) and finds_little(head, seen)


def _may_be_queries(seen: Seen) -> bool:
    return not seen.is_dense and are_normalised(seen.boxes)


def _probabilities(head: Head, seen: Seen) -> Array:
    scores = seen.scores(slice(4, head.score_channels.stop))
    return np.asarray(expit(scores)) if head.activation == "sigmoid" else scores

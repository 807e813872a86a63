"""Recognising heads that need no NMS: each query, or each row of a top-k, is one object at most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.tasks.detection.yolo_head import BoxFormat, box_format

#: Boxes that are fractions of the image may still reach a little past it.
_NORMALISED = 2


@dataclass(frozen=True)
class QueryHead:
    boxes: str
    #: The same output as `boxes` if one table holds everything.
    scores: str
    box_format: BoxFormat
    normalised: bool
    #: Whether a score and a class label take the place of a score for each class.
    labelled: bool = False
    classes: str | None = None
    #: `unknown` for logits that could be of either kind.
    activation: Literal["none", "softmax", "sigmoid", "unknown"] = "none"


def recognise(outputs: Tensors, classes: int = 0) -> QueryHead | None:
    """From a batch of all of a model's outputs. `classes` is the number of names in its metadata."""
    tables = {name: values for name, values in outputs.items() if values.ndim == 3 and values.dtype.kind == "f"}
    tables = {name: values for name, values in tables.items() if values.size and np.isfinite(values).all()}
    for name, values in tables.items():
        if is_labelled(values) and (np.diff(values[..., 4]) <= 0).all():
            return _head(name, name, values, labelled=True)
    for name, boxes in tables.items():
        if boxes.shape[2] == 4 and (found := _beside(name, boxes, outputs, classes)):
            return found
    for name, values in tables.items():
        # Every value is a fraction. A dense head like it has thousands of rows, and needs NMS.
        if (
            values.shape[2] > 4
            and values.shape[1] in (100, 300, 900)
            and _fractions(values)
            and _sparse(values[..., 4:])
        ):
            return _head(name, name, values)
    return None


def mostly_ordered(boxes: Array) -> bool:
    """Whether most of `[...,4]` could be corners. With centres, few boxes are larger than their place on both axes."""
    return bool((boxes[..., 2:] >= boxes[..., :2]).all(axis=-1).mean() >= 0.7)


def is_labelled(rows: Array) -> bool:
    """Whether `[B,K,6 or more]` has a probability and then a whole number after each box."""
    if rows.shape[2] < 6 or not _fractions(rows[..., 4]):
        return False
    labels = rows[..., 5]
    return bool(((labels == np.rint(labels)) & (labels >= 0)).all())


def _activation(logits: Array, classes: int) -> Literal["softmax", "sigmoid", "unknown"]:
    """Most queries find nothing. Softmax then favours its last class, and sigmoid leaves every logit below zero."""
    if classes and logits.shape[-1] - classes in (0, 1):
        return "softmax" if logits.shape[-1] > classes else "sigmoid"
    if (logits.argmax(axis=-1) == logits.shape[-1] - 1).mean() > 0.5 and np.median(logits[..., -1]) > 0:
        return "softmax"
    return "sigmoid" if np.median(logits.max(axis=-1)) < 0 else "unknown"


def _beside(name: str, boxes: Array, outputs: Tensors, classes: int) -> QueryHead | None:
    lists = {other: values for other, values in outputs.items() if values.shape == boxes.shape[:2]}
    labels = [other for other, values in lists.items() if (values % 1 == 0).all()]
    scores = [other for other, values in lists.items() if other not in labels and _fractions(values)]
    if len(labels) == len(scores) == 1 and (np.diff(lists[scores[0]]) <= 0).all():
        return _head(name, scores[0], boxes, labelled=True, classes=labels[0])
    logits = [
        other
        for other, values in outputs.items()
        if values.ndim == 3
        and values.shape[:2] == boxes.shape[:2]
        and values.dtype.kind == "f"
        and (values < 0).mean() > 0.2
    ]
    if not logits or not _fractions(boxes) or boxes.shape[1] > 1000 or box_format(boxes) == "corners":
        return None
    chosen = next((other for other in logits if "logit" in other.lower()), logits[0])
    return QueryHead(name, chosen, "centre", True, activation=_activation(outputs[chosen], classes))


def _head(name: str, scores: str, values: Array, labelled: bool = False, classes: str | None = None) -> QueryHead:
    boxes = values[..., :4]
    normalised = bool(np.abs(boxes).max() <= _NORMALISED)
    # An untrained or unsure head may give corners in the wrong order, but no head gives negative sizes.
    ordered = mostly_ordered(boxes)
    form: BoxFormat = "corners" if (boxes[..., 2:] < 0).any() or (ordered and not normalised) else box_format(boxes)
    return QueryHead(name, scores, form, normalised, labelled, classes)


def _fractions(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _sparse(scores: Array) -> bool:
    return bool(np.median(scores.max(axis=-1)) < 0.25)

"""Recognising a YOLO head by what it computes. Its shape alone also fits a transformer's output."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.graph.synthetic import synthetic_feeds
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import Array, Shape
from trt_pipeline.starter.ranges import is_image


@dataclass(frozen=True)
class Head:
    tensor: str
    layout: str
    classes: int
    #: Channels after the scores, such as mask coefficients or keypoints.
    extras: int


def find_head(model: Model, shapes: dict[str, Shape]) -> Head | None:
    """The first output that holds decoded boxes and then probabilities, on a seeded input."""
    images = [shapes[spec.name] for spec in specs(model.graph.inputs) if is_image(spec)]
    names = [spec.name for spec in specs(model.graph.outputs) if len(spec.shape) == 3 and "float" in spec.dtype]
    if not images or not names:
        return None
    outputs = Session(model, names).run(synthetic_feeds(model, shapes))
    return next(filter(None, (_as_head(name, outputs[name], images[0]) for name in names)), None)


def _as_head(name: str, values: Array, image: Shape) -> Head | None:
    layout, first = ("v5", 5) if values.shape[1] > values.shape[2] else ("v8", 4)
    rows = values[0] if layout == "v5" else values[0].T
    if rows.shape[1] <= first or not rows.size or not (rows[:, 2:4] >= 0).all():
        return None
    # A score and then whole numbers, which are class labels, is a head that has been through NMS or a top-k already.
    # Among more columns, one of zeros is just a class that noise never resembles.
    if rows.shape[1] == 6 and (rows[:, 5] == np.rint(rows[:, 5])).all():
        return None
    probable = ((rows >= 0) & (rows <= 1)).all(axis=0)
    classes = int(np.cumprod(probable[4:]).sum()) + 4 - first
    in_pixels = rows[:, :4].max() > 1
    if classes < 1 or not (in_pixels or len(rows) in _grid_sizes(image)):
        return None
    return Head(name, layout, classes, rows.shape[1] - first - classes)


def _grid_sizes(image: Shape) -> set[int]:
    """How many boxes a head has with one or three anchors on each cell of the usual pyramids."""
    height, width = image[2:] if image[1] in (1, 3) else image[1:3]
    pyramids = ((16, 32), (8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64))
    cells = (sum((height // stride) * (width // stride) for stride in strides) for strides in pyramids)
    return {count * anchors for count in cells for anchors in (1, 3)}

"""Recognising and decoding a raw YOLO head. Its shape alone also fits a transformer's output, so its values decide."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trt_pipeline.oracle.nms import to_corners
from trt_pipeline.shapes import Array

Extras = Literal["none", "masks", "keypoints", "angles", "unknown"]
BoxFormat = Literal["centre", "corners"]
Evidence = Literal["metadata", "scores", "grid", "nothing"]

#: A typical box is background. Scores below this there are unconditional, and those above the next are conditional.
_BACKGROUND, _CONDITIONAL = 0.1, 0.3
_PYRAMIDS = ((16, 32), (8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64))


@dataclass(frozen=True)
class Hints:
    """What the rest of the model says about a head."""

    #: Height and width of the input.
    image_size: tuple[int, int] | None = None
    #: From the metadata: how many names it has, and the shape of a box's keypoints.
    classes: int | None = None
    keypoint_shape: tuple[int, int] | None = None
    #: Whether the metadata or the graph shows that boxes have an angle.
    rotated: bool = False
    #: The channels of an output that could be mask prototypes.
    prototypes: int | None = None


@dataclass(frozen=True)
class YoloHead:
    """Each box has four coordinates, perhaps an objectness, a score for each class, and then its extras."""

    #: 2 for `[B,N,channels]`, 1 for `[B,channels,N]`.
    channel_axis: int
    objectness: bool
    classes: int
    box_format: BoxFormat = "centre"
    extras: Extras = "none"
    keypoint_shape: tuple[int, int] | None = None
    #: What settled `objectness`. With `nothing`, it is only the usual choice for this channel axis.
    decided_by: Evidence = "nothing"

    def decode(self, values: Array) -> tuple[Array, Array]:
        """Corners `[B,N,4]` and scores `[B,N,C]`."""
        rows = np.moveaxis(values, self.channel_axis, 2).astype(np.float32, copy=False)
        first = 4 + self.objectness
        scores = rows[..., first : first + self.classes]
        boxes = to_corners(rows[..., :4]) if self.box_format == "centre" else rows[..., :4]
        return boxes, scores * rows[..., 4:5] if self.objectness else scores


def recognise(values: Array, hints: Hints | None = None) -> YoloHead | None:
    """The head that a batch of outputs comes from, if they hold decoded boxes and then probabilities."""
    if values.ndim != 3 or not values.size or values.dtype.kind != "f":
        return None
    axes = (2, 1) if values.shape[1] > values.shape[2] else (1, 2)
    hints = hints or Hints()
    # Only metadata can show that a head has more channels than boxes.
    return _read(values, axes[0], hints) or (
        found if (found := _read(values, axes[1], hints)) and found.decided_by == "metadata" else None
    )


def box_format(boxes: Array) -> BoxFormat:
    """Of `[...,4]`. A second corner lies past the first and moves with it from box to box, which sizes do not."""
    ordered = (boxes[..., 2:] >= boxes[..., :2]).all(axis=-1)
    left, _, right, _ = np.diff(boxes.reshape(-1, 4).astype(np.float64), axis=0).T
    return "corners" if ordered.mean() > 0.98 and left @ right > 0.2 * (left @ left) else "centre"


def has_objectness(scores: Array) -> bool | None:
    """Whether the first of `[...,channels]` probabilities multiplies the others, or `None` if they do not show it.

    Most boxes are background. There an objectness is low while the classes that it multiplies are not, and
    without one all the scores are low.
    """
    if scores.shape[-1] == 1:
        return False
    first, rest = scores[..., 0], scores[..., 1:]
    typical, best = np.median(first), np.median(rest.max(axis=-1))
    if best < _BACKGROUND and typical < _BACKGROUND and np.median(rest.sum(axis=-1)) < _CONDITIONAL:
        return False
    conditional = typical < _BACKGROUND and 10 * typical < best and np.median(rest.sum(axis=-1)) > _CONDITIONAL
    return True if conditional or (first == 1).all() else None  # YOLOv6 has a column of ones


def _read(values: Array, channel_axis: int, hints: Hints) -> YoloHead | None:
    count = values.shape[3 - channel_axis]
    rows = np.moveaxis(values, channel_axis, 2).reshape(-1, values.shape[channel_axis])
    rows = rows[np.isfinite(rows).all(axis=1)]
    if rows.shape[1] < 5 or not len(rows) or _is_labelled(rows):
        return None
    form, cells = box_format(rows[:, :4]), _cells(hints.image_size)
    if form == "centre" and (rows[:, 2:4] < 0).any():
        return None
    if rows[:, :4].max() <= 1 and count not in cells and count / 3 not in cells:
        return None

    extras, width, keypoint_shape = _extras(rows, hints)
    scores = rows[:, 4 : rows.shape[1] - width]
    if not scores.size or not _probable(scores).all():
        return None
    decided_by: Evidence
    if hints.classes and scores.shape[1] - hints.classes in (0, 1):
        objectness, decided_by = scores.shape[1] > hints.classes, "metadata"
    elif count / 3 in cells and count not in cells and scores.shape[1] > 1:
        objectness, decided_by = True, "grid"  # three anchors for each cell
    elif (seen := has_objectness(scores)) is not None:
        objectness, decided_by = seen, "scores"
    else:
        objectness, decided_by = channel_axis == 2, "nothing"
    classes = scores.shape[1] - objectness
    return YoloHead(channel_axis, objectness, classes, form, extras, keypoint_shape, decided_by)


def _extras(rows: Array, hints: Hints) -> tuple[Extras, int, tuple[int, int] | None]:
    """What follows the scores, how many channels it has, and the shape of any keypoints."""
    if hints.rotated:
        return "angles", 1, None
    if shape := hints.keypoint_shape:
        return "keypoints", shape[0] * shape[1], shape
    probable = _probable(rows)
    spare = rows.shape[1] - 4 - int(np.cumprod(probable[4:]).sum())
    if hints.prototypes and spare and spare <= hints.prototypes < rows.shape[1] - 4:
        return "masks", hints.prototypes, None
    if not spare:
        return "none", 0, None
    if spare == 1 and np.abs(rows[:, -1]).max() <= np.pi + 1e-3:
        return "angles", 1, None
    if spare % 3 == 0 and (probable[-spare:].reshape(-1, 3) == [False, False, True]).all():
        return "keypoints", spare, (spare // 3, 3)
    if spare % 2 == 0 and _follow_their_boxes(rows[:, -spare:].reshape(len(rows), -1, 2), rows[:, :2]):
        return "keypoints", spare, (spare // 2, 2)
    return "unknown", spare, None


def _follow_their_boxes(points: Array, places: Array) -> bool:
    middle = points.mean(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return all(np.corrcoef(middle[:, axis], places[:, axis])[0, 1] > 0.5 for axis in (0, 1))


def _probable(rows: Array) -> Array:
    return np.asarray(((rows >= -1e-6) & (rows <= 1 + 1e-6)).all(axis=0))


def _is_labelled(rows: Array) -> bool:
    """A score and then whole numbers, which are class labels, has been through NMS or a top-k already.

    Among more columns, one of zeros is just a class that the samples do not show.
    """
    return rows.shape[1] == 6 and bool((rows[:, 5] == np.rint(rows[:, 5])).all())


def _cells(image_size: tuple[int, int] | None) -> set[int]:
    """How many cells the usual feature pyramids have."""
    if image_size is None:
        return set()
    height, width = image_size
    return {sum((height // stride) * (width // stride) for stride in strides) for strides in _PYRAMIDS}

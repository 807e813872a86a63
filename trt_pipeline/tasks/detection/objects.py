"""The objects that a detector found in one picture, and what rides along with each, such as its mask."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import JsonValue

from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionTolerance
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.answers import Answer, ClassNames, Outline, class_name
from trt_pipeline.tasks.registry import defined
from trt_pipeline.tasks.task import Measure
from trt_pipeline.text import counted

if TYPE_CHECKING:
    from PIL.Image import Image

    from trt_pipeline.inputs.image import Placement

#: The thresholds that suit mAP let through hundreds of faint boxes, which would hide the picture.
_FAINT, _MOST_DRAWN = 0.25, 40


@dataclass(frozen=True)
class Objects(Answer):
    #: Best first, with boxes as x1, y1, x2, y2.
    detections: Detections
    #: The corners of what the masks span.
    mask_region: Array | None = None
    #: The photo's width and height, once the answer is placed.
    size: tuple[int, int] = (0, 0)
    #: Which of `boxes` and `keypoints` are fractions of the input until then.
    normalised: tuple[str, ...] = ()

    @property
    def extras(self) -> list[Extra]:
        return [extra for kind, extra in known_extras().items() if kind in self.detections.extras]

    def placed(self, placement: Placement) -> Objects:
        before = self.detections
        if "boxes" in self.normalised:
            before = replace(before, boxes=before.boxes * np.tile(placement.canvas, 2))
        if "keypoints" in self.normalised:
            points = before.extras["keypoints"]
            before = before.carrying(keypoints=points * [*placement.canvas, 1][: points.shape[-1]])
        corners = placement.to_original(before.boxes, clip=True).reshape(-1, 2, 2)
        after = replace(before, boxes=np.sort(corners, axis=1).reshape(-1, 4))
        for extra in self.extras:
            after = extra.placed(before, after, placement)
        region = np.array([0, 0, *placement.canvas]) if self.mask_region is None else self.mask_region
        return Objects(after, placement.to_original(region), placement.original)

    def to_json(self, names: ClassNames) -> dict[str, JsonValue]:
        found, rows = self.detections, list[JsonValue]()
        for row, category in enumerate(found.classes.astype(int).tolist()):
            entry = {"box": found.boxes[row].tolist(), "score": float(found.scores[row]), "class": category}
            entry["name"] = class_name(category, names)
            rows.append(
                entry | {key: value for extra in self.extras for key, value in extra.to_json(self, row).items()}
            )
        return {"detections": rows}

    def lines(self, names: ClassNames) -> list[str]:
        found = self.detections
        return [
            f"{score:.3f}  {class_name(int(category), names)} at ({', '.join(f'{value:.4g}' for value in box)})"
            for box, score, category in zip(found.boxes, found.scores, found.classes, strict=True)
        ] or ["nothing"]

    def caption(self, names: ClassNames) -> str:
        drawn = len(self._clearest().detections)
        found = counted(len(self.detections), "detection")
        return f"{found}, the best {drawn} drawn" if drawn < len(self.detections) else found

    def outlines(self, names: ClassNames) -> list[Outline]:
        clearest = self._clearest()
        found = clearest.detections
        corners = found.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        for extra in self.extras:
            corners = extra.turned(clearest, corners)
        return [
            Outline(points, f"{class_name(int(category), names)} {score:.2f}", int(category))
            for points, score, category in zip(corners, found.scores, found.classes, strict=True)
        ]

    def paint(self, picture: Image, zoom: float) -> None:
        for extra in self.extras:
            extra.paint(self._clearest(), picture, zoom)

    def change(self, other: Answer) -> float:
        """The score that each side's boxes lose when the other side's best match stands in for them."""
        assert isinstance(other, Objects)
        ours, theirs = self._clearest().detections, other._clearest().detections
        overlap = ours.overlaps(theirs) * np.equal.outer(ours.classes, theirs.classes)
        kept = np.nan_to_num(overlap * np.minimum.outer(ours.scores, theirs.scores))
        lost = (ours.scores - kept.max(axis=1, initial=0)).sum() + (theirs.scores - kept.max(axis=0, initial=0)).sum()
        return float(lost) + 1e-6 * abs(len(self.detections) - len(other.detections))

    def _clearest(self) -> Objects:
        found = self.detections
        found = found[np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores) & np.isfinite(found.classes)]
        if len(found) > _MOST_DRAWN and found.scores.max() > _FAINT:
            found = found[found.scores > _FAINT]
        return replace(self, detections=found[:_MOST_DRAWN])


@dataclass(frozen=True)
class CocoMetric:
    iou_type: str
    #: The key of an annotation that it needs.
    field: str
    #: Goes before `map` in the metric's name.
    prefix: str


class Extra(ABC):
    """A module of this package that defines `EXTRA` adds one."""

    #: Its key in `DetectionOutputs.extras` and in `Detections.extras`.
    kind: ClassVar[str]
    measures: ClassVar[dict[str, Measure]]
    #: How COCO scores it, if it does.
    coco: ClassVar[CocoMetric | None] = None
    #: Whether the boxes alone say where an object is.
    upright: ClassVar[bool] = True

    @abstractmethod
    def measure(self, expected: Detections, actual: Detections) -> dict[str, float]:
        """The worst over one or more detections, which are paired row for row."""

    @abstractmethod
    def limits(self, tolerance: DetectionTolerance) -> dict[str, float]: ...

    @abstractmethod
    def to_json(self, found: Objects, row: int) -> dict[str, JsonValue]: ...

    def placed(self, before: Detections, after: Detections, placement: Placement) -> Detections:
        """`after` is `before` with its boxes in the photo's pixels. This takes the rest there."""
        return after

    def turned(self, found: Objects, corners: Array) -> Array:
        """The `[n,4,2]` corners that outline the detections."""
        return corners

    def paint(self, found: Objects, picture: Image, zoom: float) -> None:
        return

    def to_coco(self, found: Objects, row: int) -> dict[str, Any]:
        """What a COCO result has for it."""
        return {}


def known_extras() -> dict[str, Extra]:
    return {extra.kind: extra for extra in defined("EXTRA")}

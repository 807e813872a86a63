"""What rides along with a detection, such as its mask. A module of this package that defines `EXTRA` adds one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import JsonValue

from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionTolerance
from trt_pipeline.shapes import Array
from trt_pipeline.tasks.registry import defined
from trt_pipeline.tasks.task import Measure

if TYPE_CHECKING:
    from PIL.Image import Image

    from trt_pipeline.inputs.image import Placement
    from trt_pipeline.tasks.detection.objects import Objects


@dataclass(frozen=True)
class CocoMetric:
    iou_type: str
    #: The key of an annotation that it needs.
    field: str
    #: Goes before `map` in the metric's name.
    prefix: str


class Extra(ABC):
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

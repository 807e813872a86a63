"""What rides along with a detection, such as its mask. A module of this package that defines `EXTRA` adds one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionLimits
from trt_pipeline.tasks.registry import defined
from trt_pipeline.tasks.task import Measure


class Extra(ABC):
    #: Its key in `DetectionOutputs.extras` and in `Detections.extras`.
    kind: ClassVar[str]
    measures: ClassVar[dict[str, Measure]]

    @abstractmethod
    def measure(self, expected: Detections, actual: Detections) -> dict[str, float]:
        """The worst over one or more detections, which are paired row for row."""

    @abstractmethod
    def limits(self, tolerance: DetectionLimits) -> dict[str, float]: ...


def known_extras() -> dict[str, Extra]:
    return {extra.kind: extra for extra in defined("EXTRA")}

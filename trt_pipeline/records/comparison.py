"""What outputs are held to, and how they measured up."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from trt_pipeline.schema import Options, Record
from trt_pipeline.shapes import Shape

Fraction = Annotated[float, Field(ge=0, le=1)]
#: What is suggested for the integers that an ArgMax or a threshold gives. It is never a default.
NEAR_TIE_AGREEMENT = 0.99


class Tolerance(Options):
    """Limits for one output. Every limit that is set must hold."""

    relative: NonNegativeFloat | None = None
    """Largest L2 norm of the error, over that of the oracle's output."""
    absolute: NonNegativeFloat | None = None
    """Largest error of any one element."""
    cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """Smallest cosine similarity of any row along the last axis."""
    top_k: PositiveInt | None = None
    """Compare which k entries along the last axis are largest."""
    agreement: Fraction = 1.0
    """Smallest share of the top k, or of an integer output's elements, that must agree."""


class DetectionTolerance(Options):
    """When two detections of one class count as the same."""

    iou: Fraction = 0.9
    """Smallest overlap of the two boxes."""
    score: NonNegativeFloat = 0.02
    """Largest difference of the two scores."""
    unmatched: Fraction = 0.0
    """Largest share of detections left without a partner, not counting those scored at the threshold."""


class DetectionOutputs(Record):
    """The outputs that together hold detections, and the settings that decide which are kept."""

    layout: Literal["padded", "flat"]
    counts: str
    """Detections per image if padded; each detection's image if flat."""
    boxes: str
    scores: str
    classes: str
    score_threshold: float | None
    iou_threshold: float
    max_detections: int
    extras: dict[str, str] = {}
    """The outputs that have a row for each detection, by their kind: `masks`, `keypoints` or `angles`."""

    @property
    def names(self) -> tuple[str, str, str, str]:
        return self.counts, self.boxes, self.scores, self.classes


class Criteria(Record):
    """Everything needed to judge a graph's or an engine's outputs."""

    default: Tolerance
    outputs: dict[str, Tolerance] = {}
    detections: DetectionOutputs | None = None
    detection_tolerance: DetectionTolerance = DetectionTolerance()

    @property
    def fault_limit(self) -> float:
        """The relative error at which an inner tensor counts as the start of a fault."""
        return self.default.relative or 1e-2


class Comparison(Record):
    """One output, or one set of detections, against the oracle."""

    output: str
    passed: bool
    metrics: dict[str, float] = {}
    problem: str = ""
    empty: bool = False
    """Both sides were all zeros or had no detections, so their agreement is no evidence."""


class Trial(Record):
    """One batch through one graph or engine."""

    subject: Literal["surgery", "precision", "engine"]
    case: str
    """Such as `profile0-opt`."""
    shapes: dict[str, Shape]
    comparisons: list[Comparison]

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

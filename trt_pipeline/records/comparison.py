"""The limits that outputs must meet, and how they measured up."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, NonNegativeFloat, PositiveInt

from trt_pipeline.schema import Options, Record
from trt_pipeline.shapes import Shape

Fraction = Annotated[float, Field(ge=0, le=1)]
#: What is suggested for the integers that an ArgMax or a threshold gives. It is never a default.
NEAR_TIE_AGREEMENT = 0.99


class _Limits(Options):
    """A recipe may not name an unknown limit, but a later release's bundle may hold one."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def stored(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        unknown = {key: value for key, value in data.items() if key not in cls.model_fields}
        return cls.model_validate({key: data[key] for key in data.keys() - unknown}).model_copy(update=unknown)


class Tolerance(_Limits):
    """Limits for one output. Every limit that is set must hold."""

    relative: NonNegativeFloat | None = None
    """Largest L2 norm of the error, over that of the reference."""
    column: NonNegativeFloat | None = None
    """Likewise for any one column or channel, on its own scale. By default `relative` times log2 of their number,
    and at least twice `relative`."""
    absolute: NonNegativeFloat | None = None
    """Largest error of any one element."""
    cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """Smallest cosine similarity of any row along the last axis."""
    top_k: PositiveInt | None = None
    """Compare which k entries along the last axis are largest."""
    agreement: Fraction = 1.0
    """Smallest share that must agree: of the top k, of integers, of a transcript's letters or of a query's pairs."""
    top_class: Fraction | None = None
    """Smallest share of a classifier's answers that are the reference's or a near tie. With `relative`, all."""
    each_class: Fraction | None = None
    """Smallest share of its answers that any one class keeps, allowing for chance in a small class. By default
    a classifier's `top_class`, and 0.75 in a label map."""
    tie: NonNegativeFloat | None = None
    """How far each of two scores may be off, for their order to count as a near tie. It is a share of the top class's
    lead over the others, or of the spread of a reranker's scores. By default `relative`, and at most 0.05."""

    @property
    def near_tie(self) -> float:
        """A loose limit on the error excuses no wider a tie than BF16's."""
        return min(self.relative or 1e-2, 5e-2) if self.tie is None else self.tie


class DetectionTolerance(_Limits):
    """When two detections of one class count as the same."""

    iou: Fraction = 0.9
    """Smallest overlap of the two boxes."""
    score: NonNegativeFloat = 0.02
    """Largest difference of the two scores."""
    unmatched: Fraction = 0.0
    """Largest share of detections left without a partner, not counting those scored at the threshold."""
    shift: NonNegativeFloat | None = None
    """How far the median box may move, as a share of its width or height. By default a tenth of 1 - `iou`."""

    @property
    def shift_limit(self) -> float:
        return round((1 - self.iou) / 10, 12) if self.shift is None else self.shift


class OutputKind(Record):
    """What a task needs to know of its output. The signature decides it."""

    kind: str = "tensor"
    """Such as `tensor`, `classes`, `embedding`, `label_map`, `picture`, `tokens`, `score` or `transcript`."""
    suspected: str | None = None
    """A kind that the evidence suggests for a plain tensor. It is judged as one, and never answered as one."""
    batch_axis: int | None = None
    """The axis that counts samples, if one does."""
    token_axes: tuple[int, ...] = ()
    """The axes that have an entry for each token of a text, and for its padding."""
    settings: dict[str, JsonValue] = {}
    """What that kind needs to know, such as a head's layout."""
    column_axis: int | None = None
    columns: int = 0
    """The size of that axis."""
    column_scales: dict[int, float] = {}
    """The root mean square of each column that is on a smaller scale than the output as a whole."""

    @property
    def judged_as(self) -> str:
        return self.suspected or self.kind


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
    normalised: tuple[str, ...] = ()
    """Which of `boxes` and `keypoints` run from 0 to 1 across the input, and are not in its pixels."""
    candidates: str = "<nms candidates>"
    """What a golden case calls the boxes that entered NMS, which settle ties between scores."""
    class_count: int | None = None
    """How many classes the model tells apart, if that is known."""
    mask_region: tuple[float, float, float, float] | None = None
    """The corners of what the masks span, in the boxes' coordinates. By default the whole input."""
    min_side: float = 0.0
    """Boxes are compared after growing to this width and height, since clipping leaves slivers."""
    y_first: bool = False
    """Whether boxes are `y1, x1, y2, x2`, as TensorFlow gives them."""

    @property
    def names(self) -> tuple[str, str, str, str]:
        return self.counts, self.boxes, self.scores, self.classes


class Criteria(Record):
    """The recipe's tolerances resolved for one graph or engine: everything needed to judge its outputs."""

    default: Annotated[Tolerance, BeforeValidator(Tolerance.stored)]
    outputs: dict[str, Annotated[Tolerance, BeforeValidator(Tolerance.stored)]] = {}
    kinds: dict[str, OutputKind] = {}
    """By output, as the signature has them. One that is not listed is compared as a whole."""
    detections: DetectionOutputs | None = None
    detection_tolerance: Annotated[DetectionTolerance, BeforeValidator(DetectionTolerance.stored)] = (
        DetectionTolerance()
    )
    pooled: bool = False
    """Whether the limits apply to all samples together, as for a quantised graph, and not to each batch."""

    @property
    def fault_limit(self) -> float:
        """The relative error at which an inner tensor counts as the start of a fault."""
        return self.default.relative or 1e-2


class Comparison(Record):
    """One output, or one set of detections, against the reference."""

    model_config = ConfigDict(revalidate_instances="subclass-instances")  # a record keeps only these fields

    output: str
    passed: bool
    metrics: dict[str, float] = {}
    problem: str = ""
    empty: bool = False
    """Both sides were all zeros or had no detections, so their agreement is no evidence."""


class Trial(Record):
    """One batch through one graph or engine."""

    subject: str
    """The graph after `surgery` or `precision`, the `quantised` one against the float model, or the `engine`."""
    case: str
    """Such as `profile0-opt`. A pooled trial is of all samples, the held-out ones, or all at one corner's shape."""
    shapes: dict[str, Shape]
    comparisons: list[Comparison]
    pooled: bool = False
    """Whether it sums up some of the trials before it."""

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

"""What a recipe asks of `nms`, and what the pass records."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from trt_pipeline.ops.nms.select import Method
from trt_pipeline.ops.nms.settings import FLAT_OUTPUTS, PADDED_OUTPUTS, NmsSettings
from trt_pipeline.records.comparison import Fraction
from trt_pipeline.records.head import Extra
from trt_pipeline.records.own_nms import DetectionColumns
from trt_pipeline.schema import AnyCase
from trt_pipeline.surgery.contract import PassOptions
from trt_pipeline.surgery.detection.head_options import BoxFormatOption, HeadDetails


class NmsOptions(PassOptions):
    method: Annotated[Literal["auto", Method], AnyCase] = "auto"
    """`auto` is `onnx` for classic TensorRT and for flat outputs, and otherwise `portable`."""
    score_threshold: float = 0.25
    """Keep scores above this."""
    iou_threshold: Fraction = 0.45
    """Suppress overlaps above this."""
    max_detections: PositiveInt = 100
    """Rows for each image."""
    max_per_class: PositiveInt | None = None
    """The most detections of one class in an image."""
    max_candidates: PositiveInt | None = None
    """How many of the best scores enter NMS. By default all of them, or 3840 with a method that has no `Loop`."""
    class_agnostic: bool = False
    """Let a box suppress those of other classes too."""
    multi_label: bool = False
    """Let a box offer every class, not only its best."""
    outputs: Annotated[Literal["padded", "flat"], AnyCase] = "padded"
    """`flat` gives one row for each detection, and needs the `onnx` method."""
    unroll: Annotated[int, Field(gt=0, le=256)] | None = None
    """Give `portable` this many fixed rounds in place of a `Loop`, so that CUDA graphs can capture it.
    It is then exact only for suppression chains of up to `unroll + 1` boxes."""
    boxes: str | None = None
    """The `[B,N,4]` tensor of corners, if it is not one of the graph's two outputs."""
    scores: str | None = None
    """The tensor of scores, likewise."""
    box_format: BoxFormatOption | None = None
    """`centre` is centre x, centre y, width and height, and `corner_size` starts with the top left corner. Unset, it
    is `corners`, and a detector's boxes that look otherwise fail. The outputs are corners either way."""
    scores_layout: Annotated[Literal["auto", "bnc", "bcn"], AnyCase] = "auto"
    """Whether scores are `[B,N,C]` or `[B,C,N]`. `auto` compares their shape with that of the boxes."""
    activation: Annotated[Literal["sigmoid", "none"], AnyCase] | None = None
    """`sigmoid` takes the scores for logits, and `none` as they are. Unset, scores outside 0 to 1 fail."""
    angles: str | None = None
    """A `[B,N]` tensor of radians, which makes the boxes rotated. By default, the one that `yolo_split` gives."""
    keypoints: str | None = None
    """A `[B,N,P,D]` tensor, likewise."""
    mask_coefficients: str | None = None
    """A `[B,N,M]` tensor, likewise."""
    mask_prototypes: str | None = None
    """A `[B,M,h,w]` tensor, likewise."""
    mask_stride: PositiveFloat | None = None
    """How many of the boxes' pixels a mask's pixel spans. By default, masks cover the model's input."""

    @model_validator(mode="after")
    def _consistent(self) -> NmsOptions:
        if self.outputs == "flat" and self.method not in ("auto", "onnx"):
            raise ValueError(f'flat outputs need method "onnx", not "{self.method}"')
        if self.unroll and (self.method not in ("auto", "portable") or self.outputs == "flat"):
            raise ValueError('unroll applies to method "portable" only')
        if (self.boxes is None) != (self.scores is None):
            raise ValueError("name both boxes and scores, or neither")
        return self

    @property
    def settings(self) -> NmsSettings:
        return NmsSettings(
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
            max_detections=self.max_detections,
            max_candidates=self.max_candidates,
            max_per_class=self.max_per_class,
            class_agnostic=self.class_agnostic,
            multi_label=self.multi_label,
        )

    @property
    def names(self) -> tuple[str, str, str, str]:
        return FLAT_OUTPUTS if self.outputs == "flat" else PADDED_OUTPUTS

    def extra_name(self, kind: Extra) -> str:
        return kind if self.outputs == "flat" else f"detection_{kind}"


class NmsDetails(HeadDetails):
    method: Method
    max_candidates: int | None
    """How many candidates the graph takes. Null if it takes them all."""
    unroll: int | None
    logits: list[str] = []
    """The convolutions' outputs that NMS reads directly. Empty if it reads what the model's own decode gives."""
    extras: dict[Extra, str] = {}
    """The tensors that have a row for each box, by their kind."""
    prototypes: str | None = None
    mask_stride: tuple[float, float] | None = None
    """The height and width of a mask's pixel, in the boxes' units."""
    replaced: DetectionColumns | None = None
    """Where the model's own NMS gave the detections that this pass replaced."""

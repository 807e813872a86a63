"""`nms`: boxes and scores become detections, by any of several methods that give the same result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PositiveInt, model_validator

from trt_pipeline.graph.builder import Builder, Value
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.ops import batched_nms, efficient_nms
from trt_pipeline.ops.nms.candidates import pick_best, pick_candidates, to_corners
from trt_pipeline.ops.nms.packing import flatten, pack_padded, padded_shapes
from trt_pipeline.ops.nms.settings import FLAT_OUTPUTS, PADDED_OUTPUTS, NmsSettings
from trt_pipeline.ops.nms.suppression import survive_by_matrix, survive_by_operator
from trt_pipeline.ops.nms.yolo_head import head_predictions
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.records.comparison import DetectionOutputs, Fraction
from trt_pipeline.records.engine import MAX_TOP_K, Backend
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.nms_inputs import NmsInputs, find_inputs, unrelated_outputs, untransposed_scores, yolo_v5_head
from trt_pipeline.tasks.detections import CANDIDATES, pack_candidates

Method = Literal["portable", "onnx", "efficient", "plugin"]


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
    """How many of the best scores enter NMS. By default 1024, or `max_detections` if that is more."""
    class_agnostic: bool = False
    """Let a box suppress those of other classes too."""
    multi_label: bool = False
    """Let a box offer every class, not only its best."""
    outputs: Annotated[Literal["padded", "flat"], AnyCase] = "padded"
    """`flat` gives one row for each detection, and needs the `onnx` method."""
    unroll: PositiveInt | None = None
    """Give `portable` this many fixed rounds in place of a `Loop`, so that CUDA graphs can capture it.
    It is then exact only for suppression chains of up to `unroll + 1` boxes."""
    boxes: str | None = None
    """The `[B,N,4]` tensor of corners, if it is not one of the graph's two outputs."""
    scores: str | None = None
    """The tensor of scores, likewise."""
    box_format: Annotated[Literal["corners", "centre", "center"], AnyCase] = "corners"
    """`centre` takes boxes as centre x, centre y, width and height. The outputs are corners either way."""
    scores_layout: Annotated[Literal["auto", "bnc", "bcn"], AnyCase] = "auto"
    """Whether scores are `[B,N,C]` or `[B,C,N]`. `auto` compares their shape with that of the boxes."""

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
            max_candidates=self.max_candidates or max(1024, self.max_detections),
            max_per_class=self.max_per_class,
            class_agnostic=self.class_agnostic,
            multi_label=self.multi_label,
        )

    @property
    def names(self) -> tuple[str, str, str, str]:
        return FLAT_OUTPUTS if self.outputs == "flat" else PADDED_OUTPUTS


def choose_method(options: NmsOptions, backend: Backend | None) -> Method:
    """Plugins are opt-in, so `auto` takes TensorRT's own NMS layer where there is one."""
    if options.method != "auto":
        return options.method
    has_nms_layer = backend is not None and backend.name == "tensorrt"
    return "onnx" if options.outputs == "flat" or (has_nms_layer and not options.unroll) else "portable"


def backend_limit(options: NmsOptions, backend: Backend) -> str | None:
    method, candidates = choose_method(options, backend), options.settings.max_candidates
    if backend.name == "rtx" and method in ("onnx", "efficient"):
        what = "nms with flat outputs" if options.outputs == "flat" else f'nms method "{method}"'
        return (
            f"{what} needs classic TensorRT, and this run builds with {backend}.\n"
            'Use method "portable" with padded outputs, or run "trt-pipeline doctor" to see how to '
            "install TensorRT."
        )
    if method != "plugin" and candidates > MAX_TOP_K:
        return (
            f'nms method "{method}" can take at most {MAX_TOP_K} candidates in TensorRT, not {candidates}. '
            'Lower max_candidates and max_detections, or use method "plugin".'
        )
    return None


def apply(model: Model, options: NmsOptions, context: Context) -> Outcome:
    inputs = find_inputs(model, options.boxes, options.scores, options.scores_layout)
    method, settings = choose_method(options, context.backend), options.settings
    details = {
        "method": method,
        "boxes": inputs.boxes.name,
        "scores": inputs.scores.name,
        "class_axis": inputs.class_axis,
        "max_candidates": settings.max_candidates,
        "unroll": options.unroll,
    }
    kept = unrelated_outputs(model, inputs)
    superseded = {tensor.name for tensor in model.graph.outputs} - {tensor.name for tensor in kept}
    superseded -= {inputs.boxes.name, inputs.scores.name}

    g = Builder(model, "nms")
    values = _build(g, inputs, method, options)
    shapes = padded_shapes(inputs.boxes.shape[0] if inputs.boxes.shape else None, settings.max_detections)
    if options.outputs == "flat":
        values, shapes = flatten(g, values, settings), [["detections", *shape[2:]] for shape in shapes]
    model.graph.outputs = [*map(g.output, values, options.names, shapes), *kept]

    counts, boxes, scores, classes = options.names
    return Outcome(
        rewrote=[Rewrite(node=str(details["scores"]), description=f"added NMS by the {method} method")],
        notes=[f'dropped output "{name}", which came from the same boxes or scores' for name in sorted(superseded)],
        details=details,
        exact_outputs=list(options.names),
        detections=DetectionOutputs(
            layout=options.outputs,
            counts=counts,
            boxes=boxes,
            scores=scores,
            classes=classes,
            score_threshold=settings.score_threshold,
            iou_threshold=settings.iou_threshold,
            max_detections=settings.max_detections,
        ),
    )


def _build(g: Builder, inputs: NmsInputs, method: Method, options: NmsOptions) -> list[Value]:
    settings = options.settings
    boxes = g.wrap(inputs.boxes).astype(np.float32)
    if options.box_format != "corners":
        boxes = to_corners(g, boxes)
    if method == "plugin":
        scores = g.wrap(inputs.scores).astype(np.float32)
        scores = scores if inputs.class_axis == 2 else g.transpose(scores, [0, 2, 1])
        return batched_nms.batched_nms(g, boxes, scores, settings)
    if (head := yolo_v5_head(inputs)) is not None and options.box_format == "corners":
        # Only `NonMaxSuppression` has a shape that depends on the data anyway.
        prefilter = settings.score_threshold if method == "onnx" else None
        predictions = head_predictions(g, g.wrap(head), static_size(inputs.scores, 2), prefilter)
        candidates = pick_best(g, predictions, settings)
    else:
        candidates = pick_candidates(g, boxes, untransposed_scores(g, inputs), settings)
    if method == "efficient":
        return efficient_nms.efficient_nms(g, candidates, settings)
    if method == "onnx":
        return pack_padded(g, candidates, survive_by_operator(g, candidates, settings), settings)
    return pack_padded(g, candidates, survive_by_matrix(g, candidates, settings, options.unroll), settings)


def reference(options: NmsOptions, details: Mapping[str, Any], before: Evaluate) -> Evaluate:
    settings = options.settings

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        others = [name for name in names if name not in options.names]
        values = before(feeds, [details["boxes"], details["scores"], *others])
        boxes, scores = (values[details[role]].astype(np.float32, copy=False) for role in ("boxes", "scores"))
        boxes = boxes if options.box_format == "corners" else numpy_nms.to_corners(boxes)
        scores = np.moveaxis(scores, details["class_axis"], 2)
        candidates = [numpy_nms.find_candidates(*image, settings) for image in zip(boxes, scores, strict=True)]
        found = [numpy_nms.suppress(image, settings) for image in candidates]
        flat = options.outputs == "flat"
        arrays = numpy_nms.flatten(found) if flat else numpy_nms.pad(found, settings.max_detections)
        values.update(zip(options.names, arrays, strict=True))
        values[CANDIDATES] = pack_candidates(candidates, settings.max_candidates)
        return values

    return evaluate


PASS = Pass(NmsOptions, apply, looks_for="boxes and scores", reference=reference, backend_limit=backend_limit)

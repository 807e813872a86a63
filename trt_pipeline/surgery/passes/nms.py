"""`nms`: boxes and scores become detections, by any of several methods that give the same result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator
from scipy.special import expit

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.packing import flatten, padded_shapes
from trt_pipeline.ops.nms.select import Method
from trt_pipeline.ops.nms.settings import FLAT_OUTPUTS, PADDED_OUTPUTS, Extra, NmsSettings
from trt_pipeline.oracle import nms as numpy_nms
from trt_pipeline.oracle.nms import Detections
from trt_pipeline.records.comparison import DetectionOutputs, Fraction
from trt_pipeline.records.engine import MAX_TOP_K, Backend
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.schema import AnyCase, Record
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.surgery.contract import Context, Evaluate, Pass, PassOptions
from trt_pipeline.surgery.nms_graph import Request, build_nms, extra_shape
from trt_pipeline.surgery.nms_inputs import find_extras, find_inputs, unrelated_outputs
from trt_pipeline.tasks.detections import CANDIDATES, pack_candidates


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
            max_candidates=self.max_candidates or max(1024, self.max_detections),
            max_per_class=self.max_per_class,
            class_agnostic=self.class_agnostic,
            multi_label=self.multi_label,
        )

    @property
    def names(self) -> tuple[str, str, str, str]:
        return FLAT_OUTPUTS if self.outputs == "flat" else PADDED_OUTPUTS

    def extra_name(self, kind: Extra) -> str:
        return kind if self.outputs == "flat" else f"detection_{kind}"


class NmsDetails(Record):
    method: Method
    boxes: str
    scores: str
    class_axis: int
    max_candidates: int
    unroll: int | None
    logits: list[str] = []
    """The convolutions' outputs that NMS reads directly. Empty if it reads what the model's own decode gives."""
    extras: dict[Extra, str] = {}
    """The tensors that have a row for each box, by their kind."""
    prototypes: str | None = None
    mask_stride: tuple[float, float] | None = None
    """The height and width of a mask's pixel, in the boxes' units."""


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
    named: dict[Extra, str | None] = {
        "masks": options.mask_coefficients,
        "keypoints": options.keypoints,
        "angles": options.angles,
    }
    extras = find_extras(model, inputs.boxes, named, options.mask_prototypes, options.mask_stride)
    method, settings = choose_method(options, context.backend), options.settings
    consumed = {tensor.name for tensor in (inputs.boxes, inputs.scores, *extras.tensors)}
    kept = [tensor for tensor in unrelated_outputs(model, inputs) if tensor.name not in consumed]
    superseded = {tensor.name for tensor in model.graph.outputs} - {tensor.name for tensor in kept} - consumed

    g = Builder(model, "nms")
    centres, sigmoid = options.box_format != "corners", options.activation == "sigmoid"
    values, logits = build_nms(g, Request(inputs, extras, settings, method, options.unroll, centres, sigmoid))
    details = NmsDetails(
        method=method,
        boxes=inputs.boxes.name,
        scores=inputs.scores.name,
        class_axis=inputs.class_axis,
        max_candidates=settings.max_candidates,
        unroll=options.unroll,
        logits=[tensor.name for tensor in logits],
        extras={kind: table.name for kind, table in extras.tables.items()},
        prototypes=None if extras.prototypes is None else extras.prototypes.name,
        mask_stride=extras.mask_stride,
    )
    extra_names: dict[str, str] = {kind: options.extra_name(kind) for kind in extras.tables}
    shapes = padded_shapes(inputs.boxes.shape[0] if inputs.boxes.shape else None, settings.max_detections)
    shapes += [[*shapes[-1], *extra_shape(extras, kind)] for kind in extras.tables]
    if options.outputs == "flat":
        values, shapes = flatten(g, values, settings), [["detections", *shape[2:]] for shape in shapes]
    names = [*options.names, *extra_names.values()]
    model.graph.outputs = [*map(g.output, values, names, shapes), *kept]

    notes = [f'dropped output "{name}", which came from the same boxes or scores' for name in sorted(superseded)]
    if "angles" in extras.tables and method in ("onnx", "efficient"):
        notes.append(f'the operator of method "{method}" takes no angles, so standard ones suppress the boxes')
    counts, boxes, scores, classes = options.names
    return Outcome(
        rewrote=[Rewrite(node=details.scores, description=f"added NMS by the {method} method")],
        notes=notes,
        details=details.model_dump(mode="json"),
        exact_outputs=[name for name in names if name != options.extra_name("masks")],
        detections=DetectionOutputs(
            layout=options.outputs,
            counts=counts,
            boxes=boxes,
            scores=scores,
            classes=classes,
            score_threshold=settings.score_threshold,
            iou_threshold=settings.iou_threshold,
            max_detections=settings.max_detections,
            extras=extra_names,
        ),
    )


def reference(options: NmsOptions, details: NmsDetails, before: Evaluate) -> Evaluate:
    settings = options.settings
    sources = [details.boxes, details.scores, *details.extras.values(), *filter(None, [details.prototypes])]
    made = [*options.names, *map(options.extra_name, details.extras)]

    def evaluate(feeds: Tensors, names: Sequence[str]) -> dict[str, Array]:
        values = before(feeds, [*sources, *(name for name in names if name not in made)])
        given = {name: values[name].astype(np.float32, copy=False) for name in sources}
        boxes = given[details.boxes] if options.box_format == "corners" else numpy_nms.to_corners(given[details.boxes])
        scores = _probabilities(np.moveaxis(given[details.scores], details.class_axis, 2), options, details)
        candidates = [numpy_nms.find_candidates(*image, settings) for image in zip(boxes, scores, strict=True)]
        candidates = [_with_extras(image, slot, given, details) for slot, image in enumerate(candidates)]
        found = [numpy_nms.suppress(image, settings) for image in candidates]
        found = [_with_masks(image, slot, given, details) for slot, image in enumerate(found)]
        values.update(zip(made, _as_outputs(found, options), strict=True))
        values[CANDIDATES] = pack_candidates(candidates, settings.max_candidates)
        return values

    return evaluate


def _with_extras(image: Detections, slot: int, given: Tensors, details: NmsDetails) -> Detections:
    return image.carrying(**{kind: given[name][slot, image.sources] for kind, name in details.extras.items()})


def _with_masks(image: Detections, slot: int, given: Tensors, details: NmsDetails) -> Detections:
    if not (details.prototypes and details.mask_stride):
        return image
    prototypes = given[details.prototypes][slot]
    return image.carrying(
        masks=numpy_nms.draw_masks(image.extras["masks"], prototypes, image.boxes, details.mask_stride)
    )


def _as_outputs(found: list[Detections], options: NmsOptions) -> list[Array]:
    kinds, rows = found[0].extras, options.max_detections
    if options.outputs == "flat":
        return [*numpy_nms.flatten(found), *(np.concatenate([each.extras[kind] for each in found]) for kind in kinds)]
    return [*numpy_nms.pad(found, rows), *(numpy_nms.pad_extra(found, kind, rows) for kind in kinds)]


def _probabilities(scores: Array, options: NmsOptions, details: NmsDetails) -> Array:
    if options.activation == "sigmoid":
        return np.asarray(expit(scores))
    # A threshold that is no probability shows that the recipe knows what the scores are.
    if options.activation is None and 0 <= options.score_threshold <= 1:
        low, high = np.fmin.reduce(scores, None, initial=0), np.fmax.reduce(scores, None, initial=0)
        # Scores that merely stray below zero, as quantised ones do, are under the threshold anyway.
        if low < -0.25 or high > 1 + 1e-3:
            raise InputError(
                f'nms: the scores in "{details.scores}" run from {low:.3g} to {high:.3g}, not from 0 to 1. Set '
                "activation to sigmoid if they are logits, or to none to take them as they are.",
                key=("surgery",),
            )
    return scores


PASS = Pass(
    NmsOptions,
    apply,
    looks_for="boxes and scores",
    reference=reference,
    details=NmsDetails,
    backend_limit=backend_limit,
)

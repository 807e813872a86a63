"""`nms`: boxes and scores become detections, by any of several methods that give the same result."""

from __future__ import annotations

from functools import partial

from trt_pipeline.graph.builder import Builder
from trt_pipeline.graph.lookups import static_size
from trt_pipeline.graph.model import Model
from trt_pipeline.ops.nms.packing import flatten, padded_shapes
from trt_pipeline.ops.nms.select import Method, candidate_limit
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.engine import MAX_TOP_K, Backend
from trt_pipeline.records.head import Extra, Head, Part
from trt_pipeline.records.surgery import Outcome, Rewrite
from trt_pipeline.signature.heads.clues import Clues
from trt_pipeline.surgery.contract import Context, Pass
from trt_pipeline.surgery.detection.head_options import model_clues, with_stated
from trt_pipeline.surgery.detection.nms_graph import NmsRequest, build_nms, extra_shape
from trt_pipeline.surgery.detection.nms_inputs import NmsInputs, find_extras, find_inputs, unrelated_outputs
from trt_pipeline.surgery.detection.nms_options import NmsDetails, NmsOptions
from trt_pipeline.surgery.detection.nms_reference import decode, reference
from trt_pipeline.surgery.detection.own_nms.superseded import read_superseded


def choose_method(options: NmsOptions, backend: Backend | None) -> Method:
    """Plugins are opt-in, so `auto` takes TensorRT's own NMS layer where there is one."""
    if options.method != "auto":
        return options.method
    has_nms_layer = backend is not None and backend.name == "tensorrt"
    return "onnx" if options.outputs == "flat" or (has_nms_layer and not options.unroll) else "portable"


def backend_limit(options: NmsOptions, backend: Backend) -> str | None:
    method, candidates = choose_method(options, backend), options.max_candidates or options.max_detections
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


def _stated_head(inputs: NmsInputs, options: NmsOptions, clues: Clues) -> Head:
    boxes = Part(tensor=inputs.boxes.name, width=4)
    scores = Part(tensor=inputs.scores.name, channel_axis=inputs.class_axis)
    return with_stated(
        Head(parts=(boxes, scores), box_format="corners"),
        # Boxes that are fed in may have any two opposite corners.
        box_format=options.box_format or (None if clues.image else "corners"),
        # A threshold that is no probability shows that the recipe knows what the scores are.
        activation=options.activation or (None if 0 <= options.score_threshold <= 1 else "none"),
        **dict.fromkeys(("y_first", "normalised", "objectness", "labelled"), False),
        strides=(),
        extras="none",
        needs_nms=True,
    )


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
    clues = model_clues(model, context.signature)
    head = _stated_head(inputs, options, clues)
    replaced = read_superseded(model, superseded, head.tensors, partial(decode, head), settings)

    g = Builder(model, "nms")
    values, logits = build_nms(g, NmsRequest(inputs, extras, settings, method, options.unroll, head))
    limit = candidate_limit(settings, method, options.unroll, rotated="angles" in extras.tables)
    details = NmsDetails(
        method=method,
        head=head,
        clues=clues,
        max_candidates=limit,
        unroll=options.unroll,
        logits=[tensor.name for tensor in logits],
        extras={kind: table.name for kind, table in extras.tables.items()},
        prototypes=None if extras.prototypes is None else extras.prototypes.name,
        mask_stride=extras.mask_stride,
        replaced=replaced,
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
    if limit and not options.max_candidates:
        notes.append(f"this NMS takes the best {limit} candidates, and check compares it with one that takes them all")
    counts, boxes, scores, classes = options.names
    return Outcome(
        rewrote=[Rewrite(node=head.tensors[1], description=f"added NMS by the {method} method")],
        notes=notes,
        variant=method,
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
            mask_region=extras.mask_region if options.mask_stride else None,
            class_count=static_size(inputs.scores, inputs.class_axis),
        ),
    )


PASS = Pass(
    NmsOptions,
    apply,
    looks_for="boxes and scores",
    reference=reference,
    details=NmsDetails,
    backend_limit=backend_limit,
)

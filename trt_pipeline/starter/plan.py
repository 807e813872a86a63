"""Finding the passes that a model needs. Each is tried on a copy, so a recipe only names those that work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trt_pipeline.errors import InputError
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.records.comparison import DetectionOutputs
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.surgery import PassRecord, Refusal
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.starter.heads import find_head
from trt_pipeline.starter.narrowing import computes_from_picks, detects_in_noise, discrete_outputs
from trt_pipeline.starter.ranges import Ranges, choose_ranges, shapes_at
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.nms_advice import replacement_options
from trt_pipeline.surgery.registry import Step
from trt_pipeline.surgery.support import find_unsupported

_NMS = {"method": "auto", "score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 100}


@dataclass(frozen=True)
class Suggestion:
    name: str
    options: Mapping[str, Any]
    why: str
    #: If not, the recipe shows it commented out.
    active: bool = True


@dataclass(frozen=True)
class Plan:
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    suggestions: list[Suggestion]
    ranges: Ranges
    #: What the backend would still refuse.
    unsupported: list[Refusal]
    #: Why the recipe starts from FP32, if it does.
    why_fp32: str
    #: Outputs in which rounding may flip a near tie.
    discrete: list[str]


@dataclass
class _Bench:
    """The model after the passes suggested so far."""

    model: Model
    context: Context
    suggestions: list[Suggestion] = field(default_factory=list)
    detections: DetectionOutputs | None = None

    def attempt(self, name: str, why: str, options: Mapping[str, Any] | None = None, *, expected: bool = False) -> bool:
        """Suggest the pass if it works. `{count}` in `why` is how many rewrites it made."""
        trial, options = self.model.copy(), options or {}
        try:
            record: PassRecord = run_passes(trial, [Step.of(name, **options)], self.context)[0]
        except InputError as error:
            if expected:
                reason = str(error).removeprefix(f"{name}: ").splitlines()[0]
                self.suggestions.append(Suggestion(name, options, f"This does not work here: {reason}", False))
            return False
        self.model, self.detections = trial, record.detections or self.detections
        self.suggestions.append(Suggestion(name, options, why.replace("{count}", str(len(record.rewrote)))))
        return True

    def has(self, op: str) -> bool:
        return any(node.op == op for node in all_nodes(self.model.graph))


def plan_recipe(model: Model, backend: Backend | None, *, has_samples: bool = False) -> Plan:
    for tensor in model.graph.inputs:
        if tensor.dtype is None or tensor.shape is None:
            raise InputError(
                f'input "{tensor.name}" is not a tensor of known type and rank. Give it a shape first, with '
                f'"trt-pipeline edit --input-shape {tensor.name}=...".'
            )
    bench = _Bench(model.copy(), Context(backend, "fp16"))
    infer_shapes(bench.model)
    # With no TensorRT here the recipe is for another host, so it should build on any.
    strictest = backend or Backend(name="rtx", version="1.7")

    bench.attempt("prune", "Some inputs are never read.")
    if any("- simplify" in refusal.reason for refusal in find_unsupported(bench.model, strictest)):
        bench.attempt("simplify", "Folds constants that TensorRT has no operator for.")
    if strictest.name == "rtx":
        _replace_nms(bench)
    _free_batch(bench)
    for name, op, wanted in (
        ("combined_nms", "CombinedNonMaxSuppression", True),
        ("convert_nms", "EfficientNMS_TRT", strictest.name == "rtx"),
    ):
        if wanted:
            bench.attempt(name, f"Rebuilds {op} from standard operators.", expected=bench.has(op))
    bench.attempt("fuse_layer_norm", "Found {count} norms, each to become one layer.")
    bench.attempt("fuse_attention", "Found {count} attention blocks, to be put in the form that TensorRT fuses.")

    ranges = choose_ranges(bench.model)
    if not ranges.problem:
        _decode_head(bench, ranges)
    graph, unsupported = bench.model.graph, find_unsupported(bench.model, backend) if backend else []
    why_fp32 = _why_fp32(bench, ranges, has_samples)
    discrete = discrete_outputs(bench.model, bench.detections)
    return Plan(specs(graph.inputs), specs(graph.outputs), bench.suggestions, ranges, unsupported, why_fp32, discrete)


def _why_fp32(bench: _Bench, ranges: Ranges, has_samples: bool) -> str:
    if computes_from_picks(bench.model, bench.detections):
        return "The model goes on with what an ArgMax, a top-k or an NMS picks, and rounding can change the pick."
    shapes = shapes_at(bench.model, 1, ranges.sizes[0])
    if (
        bench.detections
        and not (has_samples or ranges.problem)
        and detects_in_noise(bench.model, bench.detections, shapes)
    ):
        return "The model detects things in seeded noise, where near ties would decide the check."
    return ""


def _replace_nms(bench: _Bench) -> None:
    found = [node for node in bench.model.graph.nodes if node.op == "NonMaxSuppression"]
    if len(found) == 1 and (options := replacement_options(found[0])):
        why = "TensorRT-RTX cannot build NonMaxSuppression. This replaces it and what follows, with padded outputs."
        bench.attempt("nms", why, options, expected=True)


def _free_batch(bench: _Bench) -> None:
    first = max(specs(bench.model.graph.inputs), key=lambda spec: len(spec.shape), default=None)
    if first is not None and first.shape:
        fixed = first.shape[0] != -1
        why = f"The graph has a batch {f'of {first.shape[0]} ' * fixed}baked in. This frees it, and proves the result."
        bench.attempt("dynamic_batch", why, expected=fixed)


def _decode_head(bench: _Bench, ranges: Ranges) -> None:
    head = find_head(bench.model, shapes_at(bench.model, 1, ranges.sizes[0]))
    if head is None:
        return
    found = f'"{head.tensor}" is a YOLO {head.layout} head with {head.classes} class{"es" * (head.classes > 1)}'
    options: dict[str, Any] = {"layout": head.layout, "tensor": head.tensor}
    if head.extras:
        why = f"{found} and {head.extras} more channels (masks or keypoints), which these two passes would drop."
        bench.suggestions.append(Suggestion("yolo_split", options | {"classes": head.classes}, why, False))
        bench.suggestions.append(Suggestion("nms", _NMS, "", False))
    elif bench.attempt("yolo_split", f"{found}. This splits it into boxes and scores.", options, expected=True):
        bench.attempt("nms", "Puts NMS in the engine, which then gives detections.", _NMS, expected=True)

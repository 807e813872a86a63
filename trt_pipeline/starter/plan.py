"""Finding the passes, the ranges and the precision that a model needs."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import dataclass

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import MIN_OPSET
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.metadata import text_config
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.surgery import Refusal
from trt_pipeline.shapes import Tensors, TensorSpec
from trt_pipeline.starter.draft import Draft, Suggestion
from trt_pipeline.starter.examples import example_feeds, example_shapes
from trt_pipeline.starter.heads import decode_head, replace_own_nms
from trt_pipeline.starter.narrowing import computes_from_picks, discrete_outputs, why_samples_fall_short
from trt_pipeline.starter.ranges import Ranges, choose_ranges
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.squeezes import name_squeezed_axes
from trt_pipeline.surgery.support import find_unsupported
from trt_pipeline.text import counted

_NMS_OPS = ("NonMaxSuppression", "EfficientNMS_TRT", "CombinedNonMaxSuppression")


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
    #: Why the samples could not be used, if they could not. Seeded values then took their place.
    samples_problem: str = ""


def plan_recipe(model: Model, backend: Backend | None, *, samples: SampleOptions | None = None) -> Plan:
    for tensor in model.graph.inputs:
        if tensor.dtype is None or tensor.shape is None:
            raise InputError(
                f'input "{tensor.name}" is not a tensor of known type and rank. Give it a shape first, with '
                f'"trt-pipeline edit --input-shape {shlex.quote(tensor.name)}=...".'
            )
    draft = Draft(model.copy(), Context(backend, "fp16"))
    name_squeezed_axes(draft.model)
    infer_shapes(draft.model)
    # With no TensorRT here the recipe is for another host, so it should build on any.
    _repair(draft, backend or Backend(name="rtx", version="1.7"))

    problem = ""
    try:
        ranges, feeds = _examples(draft.model, samples or SampleOptions())
    except InputError as error:
        problem, (ranges, feeds) = str(error), _examples(draft.model, SampleOptions())
    if not (ranges.problem or draft.signature.grouped_outputs or draft.has(*_NMS_OPS)):
        decode_head(draft, feeds, real=samples is not None and not problem)

    graph, grouped = draft.model.graph, draft.signature.grouped_outputs
    return Plan(
        inputs=specs(graph.inputs),
        outputs=specs(graph.outputs),
        suggestions=draft.suggestions,
        ranges=ranges,
        unsupported=find_unsupported(draft.model, backend) if backend else [],
        why_fp32=(not problem and why_samples_fall_short(draft.model, samples)) or _why_fp32(draft),
        discrete=discrete_outputs(draft.model, grouped),
        samples_problem=problem,
    )


def _repair(draft: Draft, backend: Backend) -> None:
    draft.attempt("prune", "Some inputs are never read.")
    if draft.model.opset < MIN_OPSET:
        _legalize(draft)
    if backend.name == "rtx":
        replace_own_nms(draft)
    if any(refusal.cure == "simplify" for refusal in find_unsupported(draft.model, backend)):
        draft.attempt("simplify", "Folds constants that TensorRT has no operator for.")
    _legalize(draft)
    _free_batch(draft)
    if any(refusal.cure == "legalize" for refusal in find_unsupported(draft.model, backend)):
        _legalize(draft)  # some nodes build only at a fixed batch
    for name, op, wanted in (
        ("combined_nms", "CombinedNonMaxSuppression", True),
        ("convert_nms", "EfficientNMS_TRT", backend.name == "rtx"),
    ):
        if wanted:
            draft.attempt(name, f"Rebuilds {op} from standard operators.", expected=draft.has(op))
    draft.attempt("fuse_layer_norm", "Found {} norms, each to become one layer.".format)
    draft.attempt("fuse_attention", "Found {} attention blocks, to be put in the form that TensorRT fuses.".format)
    if text_config(draft.model.metadata).pooling:
        draft.attempt("pool", "Pools the tokens into one embedding, as sentence-transformers does.", expected=True)


def _legalize(draft: Draft) -> None:
    with suppress(InputError):
        tried = draft.try_pass("legalize", {})
        [record] = tried[1].records
        count, notes = len(record.rewrote), (f"{note[0].upper()}{note[1:].rstrip('.')}." for note in record.notes)
        why = f"Rewrites what TensorRT lacks, or an old opset, in {counted(count, 'place')}."
        draft.accept(tried, " ".join([why, *notes]), {})


def _free_batch(draft: Draft) -> None:
    first = max(specs(draft.model.graph.inputs), key=lambda spec: len(spec.shape), default=None)
    if first is not None and first.shape:
        fixed = first.shape[0] != -1
        why = f"The graph has a batch {f'of {first.shape[0]} ' * fixed}baked in. This frees it, and proves the result."
        draft.attempt("dynamic_batch", why, expected=fixed)


def _examples(model: Model, samples: SampleOptions) -> tuple[Ranges, Tensors]:
    ranges = choose_ranges(model, example_shapes(model, samples))
    batch = min(ranges.batches[-1], 2)
    shapes = {spec.name: ranges.example(spec, batch) for spec in specs(model.graph.inputs)}
    return ranges, example_feeds(model, samples, shapes)


def _why_fp32(draft: Draft) -> str:
    # The order of queries changes nothing when they are compared as a set, so picking them in the model is safe.
    as_set = any(record.name == "top_detections" for record in draft.records)
    if computes_from_picks(draft.model, draft.signature.grouped_outputs, layers=not as_set):
        return "The model goes on with what an ArgMax, a top-k or an NMS picks, and rounding can change the pick."
    return ""

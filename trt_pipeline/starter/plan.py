"""Finding the passes, the ranges and the precision that a model needs."""

from __future__ import annotations

import shlex
from contextlib import suppress
from dataclasses import dataclass

from trt_pipeline.errors import InputError
from trt_pipeline.graph.builder import MIN_OPSET
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.lookups import producer, type_name
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.metadata import text_config
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import open_samples
from trt_pipeline.inputs.state.decoder import Decoder
from trt_pipeline.records.engine import Backend
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.surgery import by_reason
from trt_pipeline.signature.axes.ranges import Ranges, choose_ranges
from trt_pipeline.signature.proposals import propose_branches, propose_state
from trt_pipeline.signature.reading import read_signature
from trt_pipeline.starter.draft import Draft, Suggestion
from trt_pipeline.starter.heads import decode_head, replace_own_nms
from trt_pipeline.starter.narrowing import computes_from_picks, discrete_outputs, why_samples_fall_short
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.squeezes import name_squeezed_axes
from trt_pipeline.surgery.support import find_unsupported
from trt_pipeline.text import counted

_NMS_OPS = ("NonMaxSuppression", "EfficientNMS_TRT", "CombinedNonMaxSuppression")


@dataclass(frozen=True)
class Plan:
    signature: Signature
    suggestions: list[Suggestion]
    ranges: Ranges
    #: Why the recipe starts from FP32, if it does.
    why_fp32: str
    #: Outputs in which rounding may flip a near tie.
    discrete: list[str]


def plan_recipe(model: Model, backend: Backend | None, samples: SampleOptions, *, own_plugins: bool = False) -> Plan:
    """Raises, and says what is needed, if no recipe would run."""
    for tensor in model.graph.inputs:
        if tensor.dtype is None or tensor.shape is None:
            raise InputError(
                f'input "{tensor.name}" is not a tensor of known type and rank. Give it a shape first, with '
                f'"trt-pipeline edit --input-shape {shlex.quote(tensor.name)}=...".'
            )
    model = model.copy()
    name_squeezed_axes(model)
    infer_shapes(model)
    draft = Draft(
        model, Context(backend, "fp16", samples, read_signature(model, samples, propose_state(model, samples)))
    )
    # TensorRT would build both branches, and wait for the host to learn which to take.
    if values := propose_branches(model, samples, has_state=bool(draft.signature.state)):
        why = "These inputs only pick a branch, which the samples decide."
        draft.attempt("constant_inputs", why, {"values": values})
    # With no TensorRT here the recipe is for another host, so it should build on any.
    _repair(draft, backend or Backend(name="rtx", version="1.7"))
    if backend and not own_plugins:
        _require_buildable(draft, backend)

    opened = open_samples(samples, draft.model, draft.signature)
    ranges = choose_ranges(draft.model, opened)
    if not (draft.signature.grouped_outputs or draft.signature.state or draft.has(*_NMS_OPS)):
        decode_head(draft, ranges.example, real=bool(opened.sources))
    return Plan(
        signature=draft.signature,
        suggestions=draft.suggestions,
        ranges=ranges,
        why_fp32=why_samples_fall_short(draft.model, opened) or _why_fp32(draft),
        discrete=discrete_outputs(draft.model, draft.signature.grouped_outputs),
    )


def _require_buildable(draft: Draft, backend: Backend) -> None:
    ruled_out = {step.name: step.why for step in draft.suggestions if step.options is None}
    if lines := by_reason(find_unsupported(draft.model, backend, ruled_out)):
        advice = "To plan for another TensorRT or your own plugins, pass --set build.backend or --set build.plugins."
        raise InputError("\n".join([f"{backend} cannot build this graph:", *lines[:5], advice]))


def _repair(draft: Draft, backend: Backend) -> None:
    draft.attempt("prune", "Some inputs are never read.")
    if outputs := _numeric_outputs(draft.model):
        draft.attempt("prune", "An engine gives no strings or maps, so this keeps the scores.", {"outputs": outputs})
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


def _numeric_outputs(model: Model) -> list[str]:
    """For a classifier from scikit-learn, which gives its labels and a map from each label to its score."""
    given = [
        source.inputs[0] if (source := producer(one)) and source.op == "ZipMap" else one for one in model.graph.outputs
    ]
    names = [tensor.name for tensor in given if type_name(tensor) != "object"]
    return [] if names == [tensor.name for tensor in model.graph.outputs] else names


def _legalize(draft: Draft) -> None:
    with suppress(InputError):
        tried = draft.try_pass("legalize", {})
        [record] = tried[1].records
        count, notes = len(record.rewrote), (f"{note[0].upper()}{note[1:].rstrip('.')}." for note in record.notes)
        why = f"Rewrites what TensorRT lacks, or an old opset, in {counted(count, 'place')}."
        draft.accept(tried, " ".join([why, *notes]), {})


def _free_batch(draft: Draft) -> None:
    batched = [meaning for meaning in draft.signature.inputs.values() if meaning.batch_axis is not None]
    if not batched or Decoder.of(draft.signature):
        return
    size = batched[0].shape[batched[0].batch_axis or 0]
    baked = "a batch" if size == -1 else f"a batch of {size}"
    why = f"The graph has {baked} baked in. This frees it, and proves the result."
    draft.attempt("dynamic_batch", why, expected=size != -1)


def _why_fp32(draft: Draft) -> str:
    # The order of queries changes nothing when they are compared as a set, so picking them in the model is safe.
    as_set = any(record.name == "top_detections" for record in draft.records)
    if computes_from_picks(draft.model, draft.signature.grouped_outputs, layers=not as_set):
        return "The model goes on with what an ArgMax, a top-k or an NMS picks, and rounding can change the pick."
    return ""

"""The `precision` stage."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from trt_pipeline.check.quantised import aim_factor, default_limits, limit_factor, quantised_limits, split
from trt_pipeline.check.reference import Reference, blaming_shapes
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.ops import with_tensorrt_hints
from trt_pipeline.pipeline.graph_stages import Edited
from trt_pipeline.pipeline.job import Done, Graph, Job, graph_path, passed
from trt_pipeline.precision.judge import Goal
from trt_pipeline.precision.options import QUANTISING_KEYS
from trt_pipeline.records.precision import TIMING_ONLY, PrecisionRecord
from trt_pipeline.samples.cases import Batches, Case, corner_cases
from trt_pipeline.samples.source import spread

#: The FP16 graph under a quantised one is tried on the corners and this many input elements. The search tries more.
_FLOAT_ELEMENTS = 1 << 20


def precision(job: Job, edited: Edited, *, every_case: bool = False) -> Done[Graph]:
    """Unless `every_case` is set, this tries the batches that are cheap, and leaves the others to `check`."""
    options, reference, made = job.recipe.precision, edited.reference, []
    narrows = options.type != "fp32"
    _require_sensible_recipe(reference)
    runs = narrows or reference.edits.quantised
    inputs = edited.reference_inputs() if runs else {}

    def produce(folder: Path) -> PrecisionRecord:
        if options.is_quantised and not reference.edits.quantised:
            model, record = _quantise(job, edited, inputs)
        else:
            model, record = _lower(edited.graph.load(), reference, every_case)
        made.append(with_tensorrt_hints(model))
        save_model(made[0], graph_path(folder, "precision"))
        return record

    key = (edited.key if runs else {"graph": edited.graph.files}) | {"options": options, "inputs": inputs}
    key |= {"every_case": every_case, "limit": limit_factor(job.recipe), "aim": aim_factor(job.recipe)}
    result = job.cached("precision", key, PrecisionRecord, produce)
    graph = Graph(graph_path(job.folder, "precision"), result.files, *made)
    record, summary = result.record, _summary(result.record) if runs else "left as it is"
    if job.recipe.samples.noise:
        record = record.model_copy(update={"timing_only": True, "warnings": [TIMING_ONLY, *record.warnings]})
        summary += ", for timing only"
    return Done(passed(result, summary), graph, {"precision": record}, result.files, inputs)


def _require_sensible_recipe(reference: Reference) -> None:
    options, samples = reference.recipe.precision, reference.recipe.samples
    if reference.edits.quantised:
        options.refuse(QUANTISING_KEYS, "the source has its Q/DQ nodes already")
    elif not options.is_quantised:
        options.refuse(["limit"], f"nothing is quantised under {options.type}, whose limits are those under check")
    is_fed = samples.images or samples.text or samples.npz or samples.noise or not reference.edits.inputs
    if options.type != "fp32" and not is_fed:
        raise InputError(
            f"{options.type.upper()} takes its ranges from the samples, and the recipe gives none. An engine made on "
            "noise can give NaN on real inputs.\nName images, text or an npz under samples, or set precision to fp32. "
            'For a bundle that is fit only for timing, write "samples: noise".',
            key=("samples",),
        )


def _summary(record: PrecisionRecord) -> str:
    if (details := record.quantization) is None:
        return f"{record.type}: {record.weight_coverage:.1%} of weights, {record.node_coverage:.0%} of nodes"
    share = details.multiplications.get(record.type, 0)
    note = "quantised elsewhere" if details.foreign else f"calibrated on {details.calibration_samples} samples"
    return f"{record.type}: {share:.1%} of multiplications, {note}"


def _lower(model: Model, reference: Reference, every_case: bool) -> tuple[Model, PrecisionRecord]:
    from trt_pipeline.precision.lower import describe_precision, lower_precision

    asked = reference.recipe.precision
    if asked.type == "fp32":
        record = describe_precision(model, asked.type)
    else:
        cases = reference.cases if every_case else reference.cheap_cases
        options = asked.model_copy(update={"type": asked.float_type})
        with blaming_shapes(cases[0]):
            model, record = lower_precision(model, options, float_goal(reference, cases))
    return model, _as_quantised(record, model, reference) if reference.edits.quantised else record


def _as_quantised(record: PrecisionRecord, model: Model, reference: Reference) -> PrecisionRecord:
    from trt_pipeline.quantize.foreign import with_true_precision

    case, asked = reference.cases[0], reference.recipe.precision
    with blaming_shapes(case):
        record = with_true_precision(record, model, case.feeds(reference.samples), reference.recipe.check.threads)
    if asked.is_quantised:
        warning = f"the source has Q/DQ nodes already, so they were kept, and no {asked.type.upper()} ones were added."
        record = record.model_copy(update={"warnings": [*record.warnings, warning]})
    return record


def _quantise(job: Job, edited: Edited, inputs: Mapping[str, str]) -> tuple[Model, PrecisionRecord]:
    from trt_pipeline.quantize.lower import Request, quantise

    reference, options = edited.reference, job.recipe.precision
    samples, parts = reference.samples, split(reference)
    key = {"graph": edited.graph.files, "samples": job.recipe.samples, "inputs": inputs, "cases": parts.calibration}
    request = Request(
        batches=Batches(parts.calibration, samples),
        samples=parts.samples,
        held_out=parts.held_out,
        criteria=quantised_limits(reference),
        aim=aim_factor(job.recipe),
        defaults=default_limits(reference),
        key=key | {"tools": job.tools},
        force=job.force,
    )
    corners = len(corner_cases(reference.profiles))
    others = reference.cases[corners:]
    elements = sum(map(math.prod, reference.cases[0].shapes.values()))
    cases = reference.cases[:corners] + [others[n] for n in spread(len(others), _FLOAT_ELEMENTS // max(elements, 1))]
    with blaming_shapes(cases[0]):
        return quantise(edited.graph.load(), options, float_goal(reference, cases), request)


def float_goal(reference: Reference, cases: Sequence[Case]) -> Goal:
    return Goal(
        batches=Batches(cases, reference.samples),
        criteria=reference.criteria,
        exact_outputs=reference.promises.exact_outputs,
        unsampled=() if reference.recipe.samples.noise else reference.samples.seeded,
        expected=reference.expected,
        threads=reference.recipe.check.threads,
    )

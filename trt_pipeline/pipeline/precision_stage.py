"""The `precision` stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from trt_pipeline.check.held_out import calibration_cases
from trt_pipeline.check.quantised import aim_factor, limit_factor, quantised_limits, split
from trt_pipeline.check.reference import Reference, blaming_shapes
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import save_model
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.cases import Batches, Case
from trt_pipeline.inputs.hashes import hash_every_file
from trt_pipeline.inputs.registry import names_samples
from trt_pipeline.inputs.source import spread
from trt_pipeline.ops import with_tensorrt_hints
from trt_pipeline.pipeline.graph_stages import Edited
from trt_pipeline.pipeline.job import Done, Graph, Job, graph_path, passed
from trt_pipeline.precision.judge import PrecisionGoal
from trt_pipeline.precision.options import QUANTISING_KEYS
from trt_pipeline.precision.screening import Screening
from trt_pipeline.records.precision import TIMING_ONLY, PrecisionRecord
from trt_pipeline.tasks.parts import filled_corners

#: The FP16 graph under a quantised one is tried on the corners and this many input elements. The search tries more.
_FLOAT_ELEMENTS = 1 << 20
#: At first a selection of layers is tried on this many samples at the optimal size, and this many at each other.
_TRIAL_SAMPLES, _TRIAL_SAMPLES_AT_A_CORNER = 32, 8


def precision(job: Job, edited: Edited, *, every_case: bool = False) -> Done[Graph]:
    """Unless `every_case` is set, this tries the batches that are cheap, and leaves the others to `check`."""
    options, reference, made = job.recipe.precision, edited.reference, []
    narrows = options.type != "fp32"
    _require_sensible_recipe(reference)
    runs = narrows or reference.edits.quantised
    inputs = edited.reference_inputs() if runs else {}

    def produce(folder: Path) -> PrecisionRecord:
        if options.is_quantised and not reference.edits.quantised:
            model, record = _quantise(job, edited, inputs, every_case)
        else:
            model, record = _lower(edited.graph.load(), reference, every_case)
        made.append(with_tensorrt_hints(model))
        save_model(made[0], graph_path(folder, "precision"))
        return record

    key = (edited.key if runs else {"graph": edited.graph.files}) | {"options": options, "inputs": inputs}
    key |= {"every_case": every_case, "limit": limit_factor(job.recipe), "aim": aim_factor(job.recipe)}
    key["images"] = narrows and hash_every_file(job.recipe.samples)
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
    is_fed = names_samples(samples) or samples.noise or not reference.edits.inputs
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
    if details.foreign and details.multiplications and not share:
        usual, share = max(details.multiplications.items(), key=lambda entry: entry[1])
        return f"{record.type} weights, quantised elsewhere, with {share:.1%} of multiplications in {usual}"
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
            model, record = lower_precision(model, options, _float_goal(reference, cases, reference.cases, every_case))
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


def _quantise(job: Job, edited: Edited, inputs: Mapping[str, str], every_case: bool) -> tuple[Model, PrecisionRecord]:
    from trt_pipeline.quantize.lower import QuantiseRequest, quantise

    reference, samples = edited.reference, edited.reference.samples
    held_out = frozenset[int]() if every_case else split(reference).held_out
    seen = samples.only([number for at, number in enumerate(samples.numbers(0, len(samples))) if at not in held_out])
    sizes = calibration_cases(reference.corners, reference.profiles, seen, thorough=every_case)
    calibration, corners = [case for cases in sizes for case in cases], reference.corners
    if every_case:
        trials = Batches([*reference.cases, *filled_corners(corners, len(samples))], samples)
    else:
        counts = [_TRIAL_SAMPLES, *[_TRIAL_SAMPLES_AT_A_CORNER] * len(sizes)]
        trials = Batches([case for cases, n in zip(sizes, counts, strict=False) for case in _some(cases, n)], seen)
    # The layers' errors are stored too, and those are against the reference.
    key = {name: value for name, value in edited.key.items() if name != "settings"}
    key |= {"samples": job.recipe.samples, "inputs": inputs, "cases": calibration, "held_out": sorted(held_out)}
    request = QuantiseRequest(
        batches=Batches(calibration, seen),
        trials=trials,
        held_out=len(held_out),
        criteria=quantised_limits(reference),
        aim=aim_factor(job.recipe),
        defaults=reference.quantised_defaults,
        key=key | {"tools": job.tools},
        force=job.force,
    )
    others = reference.cases[len(corners) :]
    cases = corners + [others[n] for n in spread(len(others), _FLOAT_ELEMENTS // max(corners[0].elements, 1))]
    # An overflow might not show among the errors of quantising, so `check` does not stand in for measuring.
    goal = _float_goal(reference, cases, cases, every_case=True)
    with blaming_shapes(cases[0]):
        return quantise(edited.graph.load(), job.recipe.precision, goal, request)


def _some(cases: Sequence[Case], samples: int) -> list[Case]:
    return [cases[index] for index in spread(len(cases), -(-samples // cases[0].slots))]


def _float_goal(
    reference: Reference, cases: Sequence[Case], covered: Sequence[Case], every_case: bool
) -> PrecisionGoal:
    samples, is_noise = reference.samples, reference.recipe.samples.noise
    return PrecisionGoal(
        batches=Batches(cases, samples),
        criteria=reference.criteria,
        exact_outputs=reference.edits.signature.exact_outputs,
        unsampled=() if is_noise else samples.seeded,
        screening=None if is_noise else Screening(samples, reference.corners, covered),
        expected=reference.expected,
        threads=reference.recipe.check.threads,
        signature=reference.edits.signature,
        rollouts=reference.rollouts[: None if every_case else 1],
    )

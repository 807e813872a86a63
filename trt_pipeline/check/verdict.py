"""Which graphs are compared with what, and the record of how that went."""

from __future__ import annotations

from pathlib import Path

from trt_pipeline import progress
from trt_pipeline.check.criteria import as_asked, surgery_criteria
from trt_pipeline.check.examples import example_answers
from trt_pipeline.check.memo import Memo
from trt_pipeline.check.quantised import own_answers, quantised_limits, split
from trt_pipeline.check.reference import Reference
from trt_pipeline.check.run import Findings, Golden, Subject, check_graphs, runner
from trt_pipeline.check.streams import check_streams
from trt_pipeline.graph.flow import why_unrepeatable
from trt_pipeline.graph.model import Model
from trt_pipeline.inputs.cases import Case
from trt_pipeline.oracle.float64 import why_float64_matters
from trt_pipeline.oracle.session import OracleError
from trt_pipeline.records.check import CheckRecord, GoldenCase, Tap
from trt_pipeline.records.engine import MAX_TOP_K
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.schema import Record
from trt_pipeline.shapes import shapes_at
from trt_pipeline.tasks.summary import summarise

_ROUNDED_WEIGHTS = (
    "the source was quantised elsewhere, so what rounding its weights cost is not known. "
    "To measure that too, name the float model under check.reference."
)


class CheckResult(Record):
    check: CheckRecord
    golden: list[GoldenCase]
    advice: str
    """What to add to the reason for a failure."""
    promotion_may_help: bool
    """Only rounding failed, on batches that the precision stage has not tried, or not tried together."""


def check_final_graph(reference: Reference, final: Model, run: Memo, folder: Path, *, holds_out: bool) -> CheckResult:
    """`run` runs `final`. Golden files, and those that show a fault, are written under `folder`.

    `holds_out` is false if the precision stage has used every sample.
    """
    subjects = _subjects(reference, final, run, holds_out)
    last = next(subject for subject in subjects if subject.run is run)
    quantised = reference.edits.quantised or reference.recipe.precision.is_quantised
    golden = own_answers(reference, last) if quantised else Golden(last, reference.expected, reference.criteria)
    findings = check_graphs(reference, subjects, golden, folder)
    drifts = [] if findings.failure else check_streams(reference, subjects, findings, folder)
    fault, errors = _trace(reference, last, findings, folder)
    unchecked = (reference.edits.quantised or reference.is_calibrated) and not reference.recipe.check.reference
    record = CheckRecord(
        criteria=golden.criteria,
        quantised_criteria=next((subject.criteria for subject in subjects if subject.criteria.pooled), None),
        trials=findings.trials,
        summary=summarise(findings.trials, golden.criteria),
        warnings=findings.warnings + ([_ROUNDED_WEIGHTS] if unchecked else []),
        fault=fault,
        errors_along_graph=errors,
        drifts=drifts,
        examples=[] if findings.failure else example_answers(reference, run),
        taps=_follow_taps(reference, final),
    )
    failed, case = findings.failure or (None, None)
    has_drifted = not (failed or record.passed) and findings.trials[-1].subject == "precision"
    return CheckResult(
        check=record,
        golden=findings.golden,
        advice=_advice(reference, failed) if failed else "",
        promotion_may_help=has_drifted
        or (failed is not None and _may_be_cured(reference, failed, None if findings.together else case)),
    )


def _may_be_cured(reference: Reference, failed: Subject, case: Case | None) -> bool:
    """`case` is the batch that failed, if one did by itself."""
    if failed.name == "quantised":
        return reference.recipe.precision.is_quantised and not reference.edits.quantised
    return failed.name == "precision" and case not in reference.cheap_cases


def _subjects(reference: Reference, final: Model, run: Memo, holds_out: bool) -> list[Subject]:
    recipe, edits, expected = reference.recipe, reference.edits, reference.expected
    narrowed = recipe.precision.type != "fp32"
    exact = reference.criteria if edits.narrow_type else surgery_criteria(reference.criteria)
    if not narrowed:  # with nothing after it, the edited graph is the final one, which the recipe's limits are for
        exact = as_asked(exact, recipe.check, reference.signature)
    subjects = [Subject("precision", final, run, expected, reference.criteria)]
    if recipe.precision.is_quantised and not edits.quantised:
        parts = split(reference)
        held_out = {case.name for case in parts.checked} if holds_out and parts.held_out else set()
        limits = quantised_limits(reference)
        subjects = [Subject("quantised", final, run, reference.float_model, limits, held_out=held_out)]
        if recipe.surgery:  # on every sample, as the quantised graph's limits would hide a small fault
            edited = runner(reference.load_edited, recipe.check.threads, reference.edits.signature.batch_axes)
            subjects.insert(0, Subject("surgery", reference.load_edited(), edited, expected, exact))
        return subjects
    if any(record.requantised for record in edits.passes):  # ties have moved, so no float limit holds
        return [Subject("quantised", final, run, reference.float_model, quantised_limits(reference))]
    if not narrowed:
        subjects = [Subject("surgery", final, run, expected, exact)]
    elif recipe.surgery:  # the final graph has all its rewrites too, and runs on every sample
        edited = runner(reference.load_edited, recipe.check.threads, reference.edits.signature.batch_axes)
        cases = {case.name for case in reference.cheap_cases}
        subjects.insert(0, Subject("surgery", reference.load_edited(), edited, expected, exact, cases))
    if reference.float_model is not expected:
        # legalize may have turned a source's Q/DQ nodes into float arithmetic, which rounds as they did.
        limits = quantised_limits(reference) if edits.quantised or reference.is_calibrated else reference.criteria
        subjects.append(Subject("quantised", final, run, reference.float_model, limits))
    return subjects


def _trace(
    reference: Reference, final: Subject, findings: Findings, folder: Path
) -> tuple[Fault | None, list[TensorError]]:
    """Where a failure starts or, after a pass, how rounding error grows along the graph."""
    from trt_pipeline.check.localise import error_along_graph, localise

    progress.report("following the error along the graph")
    threads = reference.recipe.check.threads
    if findings.failure is None:
        if final.name == "surgery":
            return None, []
        feeds = reference.samples.batch(shapes_at(reference.profiles[0], "min"), 0)
        return None, error_along_graph(reference.load_edited(), final.model, feeds, threads)
    subject, case = findings.failure
    if subject.criteria.pooled or subject.expected is not reference.expected:  # every quantised layer has a share
        return None, []
    before = reference.load_original() if subject.name == "surgery" else reference.load_edited()
    try:
        feeds = case.feeds(reference.samples)
        return localise(before, subject.model, feeds, subject.criteria.fault_limit, folder, threads)
    except OracleError:  # a pass changed the inputs, so the two graphs cannot take the same feeds
        return None, []


def _follow_taps(reference: Reference, final: Model) -> dict[str, Tap]:
    tensors, taps = final.tensors(), {}
    for alias, original in reference.recipe.check.taps.items():
        name, absorber = original, None
        for record in reference.edits.passes:
            name = record.renamed.get(name, name)
            absorber = record.name if original in record.absorbed else absorber
        absorber = absorber or (None if name in tensors else "precision")
        taps[alias] = Tap(tensor=None if absorber else name, absorbed_by=absorber)
    return taps


def _advice(reference: Reference, failed: Subject) -> str:
    if reason := why_unrepeatable(reference.load_edited()) or why_float64_matters(reference.load_edited()):
        return f" {reason}"
    unrolled = any(dict(step.options).get("unroll") for step in reference.recipe.surgery)
    if unrolled and failed.name == "surgery":
        return " A suppression chain may be longer than nms's unroll allows. Raise it, or remove it."
    caps = [record.details["max_candidates"] for record in reference.edits.passes if record.name == "nms"]
    if MAX_TOP_K in caps and failed.name == "surgery":
        return f" This NMS takes only {MAX_TOP_K} candidates. Raise score_threshold, or use the plugin method."
    return ""

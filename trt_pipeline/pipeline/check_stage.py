"""The `check` stage, and what it adds for the report."""

from __future__ import annotations

from pathlib import Path

from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.check.criteria import surgery_criteria
from trt_pipeline.check.run import Findings, Subject, check_graphs
from trt_pipeline.graph.flow import why_unrepeatable
from trt_pipeline.oracle.session import OracleError
from trt_pipeline.pipeline import graph_stages
from trt_pipeline.pipeline.job import Job
from trt_pipeline.pipeline.yardstick import Yardstick
from trt_pipeline.records.check import CheckRecord, GoldenCase, Tap
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.records.source import Preprocessing
from trt_pipeline.schema import Record
from trt_pipeline.shapes import shapes_at


class CheckResult(Record):
    check: CheckRecord
    golden: list[GoldenCase]
    preprocessing: dict[str, Preprocessing]


def check(job: Job) -> StageRecord:
    record = _check_once(job)
    assert job.manifest.check
    if {trial.subject for trial in job.manifest.check.trials if not trial.passed} == {"precision"}:
        # The precision stage only tried the optimal shape. Shown the others, it may find nodes to promote.
        if job.perform("precision", lambda job: graph_stages.precision(job, every_case=True)).status == "passed":
            job.observer.stage_started("check")
            return _check_once(job)
        job.update(precision=None)
    return record


def _check_once(job: Job) -> StageRecord:
    yardstick = Yardstick(job)

    def produce(folder: Path) -> CheckResult:
        threads = job.recipe.check.threads
        subjects = _subjects(job, yardstick)
        findings = check_graphs(yardstick.reference, subjects, yardstick.profiles, yardstick.samples, folder, threads)
        fault, errors = _trace(job, yardstick, subjects[-1], findings, folder)
        record = CheckRecord(
            criteria=yardstick.criteria,
            trials=findings.trials,
            warnings=findings.warnings,
            fault=fault,
            errors_along_graph=errors,
            taps=_follow_taps(job),
        )
        return CheckResult(check=record, golden=findings.golden, preprocessing=yardstick.samples.preprocessing)

    graphs = [job.written["surgery"], job.written["precision"]]
    key = {"graphs": graphs, "yardstick": yardstick.key, "taps": job.recipe.check.taps, "type": job.recipe.precision}
    result = job.cached("check", key, CheckResult, produce)
    job.update(**dict(result.record))
    record = result.record.check
    if record.passed:
        return StageRecord(status="passed", cached=result.cached, summary=record.summary)
    return StageRecord(status="failed", cached=result.cached, reason=record.failure + _advice(job, record))


def _subjects(job: Job, yardstick: Yardstick) -> list[Subject]:
    """The last one is the graph that TensorRT is given."""
    narrowed = job.recipe.precision.type != "fp32"
    subjects = []
    if job.recipe.surgery or not narrowed:
        strict = surgery_criteria(yardstick.criteria)
        # With nothing after it, the edited graph is the final one, and a limit that the recipe sets is for that.
        own_limits = not narrowed and job.recipe.check.model_fields_set & {"tolerance", "outputs", "detections"}
        criteria = yardstick.criteria if job.edited.narrow_type or own_limits else strict
        subjects.append(Subject("surgery", job.model("surgery"), criteria))
    if narrowed:
        subjects.append(Subject("precision", job.model("precision"), yardstick.criteria))
    return subjects


def _trace(
    job: Job, yardstick: Yardstick, final: Subject, findings: Findings, folder: Path
) -> tuple[Fault | None, list[TensorError]]:
    """Where a failure starts or, after a pass, how rounding error grows along the graph."""
    from trt_pipeline.check.localise import error_along_graph, localise

    threads = job.recipe.check.threads
    if findings.failure is None:
        if final.name == "surgery":
            return None, []
        feeds = yardstick.samples.batch(shapes_at(yardstick.profiles[0], "min"), 0)
        return None, error_along_graph(job.model("surgery"), final.model, feeds, threads)
    subject, case = findings.failure
    before = job.model("export" if subject.name == "surgery" else "surgery")
    limit = subject.criteria.fault_limit
    try:
        return localise(before, subject.model, case.feeds(yardstick.samples), limit, folder, threads)
    except OracleError:  # a pass changed the inputs, so the two graphs cannot take the same feeds
        return None, []


def _follow_taps(job: Job) -> dict[str, Tap]:
    final = job.model("precision").tensors() if job.recipe.check.taps else {}
    taps = {}
    for alias, original in job.recipe.check.taps.items():
        name, absorber = original, None
        for record in job.manifest.passes:
            name = record.renamed.get(name, name)
            absorber = record.name if original in record.absorbed else absorber
        absorber = absorber or (None if name in final else "precision")
        taps[alias] = Tap(tensor=None if absorber else name, absorbed_by=absorber)
    return taps


def _advice(job: Job, record: CheckRecord) -> str:
    if reason := why_unrepeatable(job.model("surgery")):
        return f" {reason}"
    unrolled = any(entry.details.get("unroll") for entry in job.manifest.passes)
    failed = [(trial.subject, item.output) for trial in record.trials for item in trial.comparisons if not item.passed]
    if unrolled and ("surgery", "detections") in failed:
        return " A suppression chain is probably longer than nms's unroll allows. Raise it, or remove it."
    return ""

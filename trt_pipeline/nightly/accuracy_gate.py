"""The accuracy gate: whether the candidate is further from its reference than the baseline was from its own."""

from __future__ import annotations

from collections.abc import Iterator

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.nightly.findings import Finding, Verdict
from trt_pipeline.records.check import CheckRecord
from trt_pipeline.tasks.outputs import find_measure
from trt_pipeline.tasks.summary import Worst, final_worst_cases


def accuracy_gate(baseline: Manifest, candidate: Manifest, threshold: float) -> list[Finding]:
    if baseline.check is None:
        return [Finding(gate="accuracy", verdict="not_run", detail="the baseline was not checked")]
    same_samples = _samples(baseline) == _samples(candidate)
    findings: list[Finding] = []
    for what, before, after in (
        ("graph", baseline.check, candidate.check),
        ("engine", baseline.verify, candidate.verify),
    ):
        if before and after:
            findings += _compare(what, before, after, threshold, same_samples)
        elif before:
            detail = f"the candidate's {what} was not compared with the reference"
            findings.append(Finding(gate="accuracy", subject=what, verdict="inconclusive", detail=detail))
    return findings


def _samples(manifest: Manifest) -> object:
    files = sorted(digest for name, digest in manifest.inputs.items() if name.startswith("samples/"))
    options = manifest.recipe.get("samples")
    return files or (options.get("seed") if isinstance(options, dict) else None)


def _compare(
    what: str, baseline: CheckRecord, candidate: CheckRecord, threshold: float, same_samples: bool
) -> Iterator[Finding]:
    rows = {row.output: row for row in final_worst_cases(candidate.trials)}
    # Other samples have other errors, which says nothing about the pipeline.
    worse: Verdict = "fail" if same_samples else "inconclusive"
    for before in final_worst_cases(baseline.trials):
        subject, after = f"{what} {before.output}", rows.get(before.output)
        if after is None:
            yield Finding(gate="accuracy", subject=subject, verdict="inconclusive", detail="the candidate lacks it")
        elif after.problems:
            yield Finding(gate="accuracy", subject=subject, verdict="fail", detail=after.problems[0])
        elif after.empty:
            verdict: Verdict = "inconclusive" if before.empty else worse
            detail = "empty for every sample, " + ("which is no evidence" if before.empty else "unlike the baseline's")
            yield Finding(gate="accuracy", subject=subject, verdict=verdict, detail=detail)
        else:
            yield from _compare_errors(subject, before, after, threshold, worse)


def _compare_errors(subject: str, before: Worst, after: Worst, threshold: float, worse: Verdict) -> Iterator[Finding]:
    for metric, old in before.metrics.items():
        measure = find_measure(metric)
        if measure.noise is not None and (new := after.metrics.get(metric)) is not None:
            allowed = max(measure.error(old) * (1 + threshold), measure.noise)
            verdict = "pass" if measure.error(new) <= allowed else worse
            detail = f"{measure.spell(old)} to {measure.spell(new)} (limit {measure.spell(measure.error(allowed))})"
            yield Finding(
                gate="accuracy",
                subject=f"{subject}, {measure.label}",
                verdict=verdict,
                detail=detail + ("; the samples changed too" if verdict == "inconclusive" else ""),
                baseline=old,
                candidate=new,
            )

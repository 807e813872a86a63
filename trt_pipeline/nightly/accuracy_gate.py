"""The accuracy gate: whether the candidate is further from its oracle than the baseline was from its own."""

from __future__ import annotations

from collections.abc import Iterator

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.nightly.findings import Finding, Verdict
from trt_pipeline.records.check import CheckRecord
from trt_pipeline.report.accuracy import METRIC_NAMES, SIMILARITIES, Worst, final_worst_cases, spell

#: The errors that are gated, each with the level up to which reordered FP32 arithmetic accounts for it.
_NOISE = {"relative": 1e-5, "cosine": 1e-6, "agreement": 0, "box_error": 1e-3, "score_error": 1e-5, "unmatched": 0}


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
            detail = f"the candidate's {what} was not compared with the oracle"
            findings.append(Finding(gate="accuracy", subject=what, verdict="inconclusive", detail=detail))
    return findings


def _samples(manifest: Manifest) -> object:
    files = sorted(digest for name, digest in manifest.inputs.items() if name.startswith("samples/"))
    options = manifest.recipe.get("samples")
    return files or (options.get("seed") if isinstance(options, dict) else None)


def _compare(
    what: str, baseline: CheckRecord, candidate: CheckRecord, threshold: float, same_samples: bool
) -> Iterator[Finding]:
    rows = {row.output: row for row in final_worst_cases(candidate)}
    # Other samples have other errors, which says nothing about the pipeline.
    worse: Verdict = "fail" if same_samples else "inconclusive"
    for before in final_worst_cases(baseline):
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
    for metric, noise in _NOISE.items():
        if metric in before.metrics and metric in after.metrics:
            old, new = before.metrics[metric], after.metrics[metric]
            old_error, new_error = (1 - old, 1 - new) if metric in SIMILARITIES else (old, new)
            allowed = max(old_error * (1 + threshold), noise)
            verdict = "pass" if new_error <= allowed else worse
            limit = 1 - allowed if metric in SIMILARITIES else allowed
            detail = f"{spell(metric, old)} to {spell(metric, new)} (limit {spell(metric, limit)})"
            yield Finding(
                gate="accuracy",
                subject=f"{subject}, {METRIC_NAMES[metric]}",
                verdict=verdict,
                detail=detail + ("; the samples changed too" if verdict == "inconclusive" else ""),
                baseline=old,
                candidate=new,
            )

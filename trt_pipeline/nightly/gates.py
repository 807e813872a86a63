"""The regression gate over two bundles."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.bundle.reader import Bundle, open_bundle
from trt_pipeline.bundle.usage import refuse_package
from trt_pipeline.errors import InputError
from trt_pipeline.nightly.accuracy_gate import accuracy_gate
from trt_pipeline.nightly.build_gates import coverage_gate, fusion_gate, size_gates
from trt_pipeline.nightly.contract_gate import contract_gate
from trt_pipeline.nightly.differences import list_differences, source_changed
from trt_pipeline.nightly.findings import Finding, GateReport
from trt_pipeline.nightly.metrics_gate import metrics_gate
from trt_pipeline.nightly.options import Thresholds
from trt_pipeline.nightly.timing_gates import timing_gates


def compare(
    baseline: str | Path | Bundle, candidate: str | Path | Bundle, thresholds: Thresholds | None = None
) -> GateReport:
    """Judge `candidate` against `baseline`. A regression is the report's `verdict`, not an exception."""
    old, new = (side if isinstance(side, Bundle) else open_bundle(side) for side in (baseline, candidate))
    for side in (old, new):
        refuse_package(side, "compare")
    before, after, limits = old.manifest, new.manifest, thresholds or Thresholds()
    if before.failed_stage:
        raise InputError(
            f"{old.path} failed its {before.failed_stage} stage, so it cannot be a baseline. Name a bundle that passed."
        )
    everything = [
        _stages(after),
        *contract_gate(old, new),
        *(_answers(old, new) if limits.answers and "answers" not in limits.ignore else ()),
        *metrics_gate(before, after, limits.metrics),
        *accuracy_gate(before, after, limits.accuracy),
        *fusion_gate(before, after, limits.kernels),
        *coverage_gate(before, after, limits.coverage),
        *size_gates(before, after, limits),
        *timing_gates(before, after, limits),
    ]
    findings = [finding for finding in everything if finding.gate not in limits.ignore]
    verdicts = {finding.verdict for finding in findings}
    failed = "fail" in verdicts or (limits.strict and verdicts != {"pass"})
    return GateReport(
        verdict="fail" if failed else "inconclusive" if "inconclusive" in verdicts else "pass",
        baseline=str(old.path),
        candidate=str(new.path),
        thresholds=limits,
        findings=findings,
        differences=list_differences(before, after),
        source_changed=source_changed(before, after),
    )


def _answers(baseline: Bundle, candidate: Bundle) -> Iterator[Finding]:
    from trt_pipeline.nightly.answers_gate import answers_gate  # it alone needs ONNX Runtime

    return answers_gate(baseline, candidate)


def _stages(candidate: Manifest) -> Finding:
    if stage := candidate.failed_stage:
        return Finding(gate="stages", subject=stage, verdict="fail", detail=candidate.stages[stage].reason or "failed")
    passed = [stage for stage, record in candidate.stages.items() if record.status == "passed"]
    return Finding(gate="stages", verdict="pass", detail=f"passed {', '.join(passed)}")

"""Whether a candidate may stand in for the base, and its figures."""

from __future__ import annotations

from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.nightly.answers_gate import answers_gate
from trt_pipeline.nightly.contract_gate import contract_gate
from trt_pipeline.nightly.ranking import figures
from trt_pipeline.records.engine import Totals
from trt_pipeline.records.tuning import Candidate


def judge(candidate: Candidate, bundle: Bundle, base: Bundle | None) -> Candidate:
    found = figures(bundle.manifest)
    fields = {"error": found.error, "score": found.score, **_counts(bundle)}
    verify = bundle.manifest.stages["verify"]
    if stage := bundle.manifest.failed_stage:
        fields |= {"status": "failed", "reason": f"{stage}: {bundle.manifest.stages[stage].reason}"}
    elif base and (difference := _difference(base, bundle)):
        fields |= {"status": "failed", "reason": difference}
    elif base and base.manifest.stages["verify"].status == "passed" and verify.status != "passed":
        fields |= {"status": "error", "reason": f"it was not verified: {verify.reason}"}
    else:
        fields["status"] = "passed"
    return candidate.model_copy(update=fields)


def _difference(base: Bundle, candidate: Bundle) -> str | None:
    """A candidate's own `check` is not enough, since its settings may have changed the reference or the limits."""
    findings = contract_gate(base, candidate)
    graphs = [
        {name: digest for name, digest in side.manifest.files.items() if name.startswith("graphs/precision")}
        for side in (base, candidate)
    ]
    if graphs[0] != graphs[1]:
        findings += answers_gate(base, candidate)
    if failed := next((finding for finding in findings if finding.verdict == "fail"), None):
        return f"it differs from the base in {failed.subject}: {failed.detail}"
    if base.manifest.evaluation and not candidate.manifest.evaluation:
        return "it was not scored on the labels, as the base was"
    return None


def _counts(bundle: Bundle) -> dict[str, object]:
    if (engine := bundle.manifest.engine) is None:
        return {}
    # At the first profile's optimum, which every candidate has. The plan's own list covers all its profiles.
    kernels = next((work.kernels for work in engine.work if work.profile == 0), engine.kernels)
    return {
        "plan_sha256": engine.sha256,
        "kernels": len(kernels),
        "copies_to_host": sum(kernel.copies_to_host for kernel in kernels),
        "bytes_moved": Totals.of(kernels).bytes_moved or None,
    }

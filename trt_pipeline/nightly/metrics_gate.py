"""The metrics gate: whether mAP, top-1 or another score on labelled data has dropped."""

from __future__ import annotations

from collections.abc import Iterator

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.nightly.findings import SLACK, Finding, Verdict
from trt_pipeline.records.metrics import allowed_drop, drop, metric_label, worst_allowed


def metrics_gate(baseline: Manifest, candidate: Manifest, threshold: float) -> Iterator[Finding]:
    """Silent for a baseline that was never evaluated, as most recipes have no labels."""
    if (before := baseline.evaluation) is None:
        return
    after = candidate.evaluation
    same_data = _data(baseline) == _data(candidate) and after is not None and before.samples == after.samples
    final, engine = (after.final, after.engine) if after else (None, None)
    sides = ("graph", before.final, final), ("engine", before.engine, engine)
    for what, old_metrics, new_metrics in sides:
        for name, old in (old_metrics or {}).items():
            subject = f"{what} {metric_label(name)}"
            if (new := (new_metrics or {}).get(name)) is None:
                yield Finding(gate="metrics", subject=subject, verdict="inconclusive", detail="the candidate lacks it")
                continue
            verdict: Verdict = "pass" if drop(name, old, new) <= allowed_drop(name, threshold) + SLACK else "fail"
            detail = f"{old:.4f} to {new:.4f} (limit {worst_allowed(name, old, threshold):.4f})"
            if not same_data:
                verdict, detail = "inconclusive", f"{old:.4f} to {new:.4f}, on other samples or labels"
            yield Finding(gate="metrics", subject=subject, verdict=verdict, detail=detail, baseline=old, candidate=new)


def _data(manifest: Manifest) -> list[str]:
    return sorted(digest for name, digest in manifest.inputs.items() if name.startswith("evaluate/"))

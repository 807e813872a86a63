"""The gates on what was built: fusions, FP16 coverage, plan size and activation memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.errors import quoted
from trt_pipeline.nightly.findings import SLACK, Finding
from trt_pipeline.nightly.options import Gate, Thresholds
from trt_pipeline.text import format_bytes, format_number


def size_gates(baseline: Manifest, candidate: Manifest, thresholds: Thresholds) -> list[Finding]:
    engines = baseline.engine, candidate.engine
    plans = [engine.size_bytes if engine else None for engine in engines]
    activations = [engine.activation_bytes if engine else None for engine in engines]
    return [
        _growth("plan_size", "", plans[0], plans[1], thresholds.plan_size, format_bytes),
        _growth("activation_memory", "", activations[0], activations[1], thresholds.activation_memory, format_bytes),
    ]


def fusion_gate(baseline: Manifest, candidate: Manifest, threshold: float) -> Iterator[Finding]:
    if candidate.stages["surgery"].status == "passed":
        after = _rewrites(candidate)
        for name, count in _rewrites(baseline).items():
            yield _no_fewer(name, count, after[name])
    old, new = baseline.engine, candidate.engine
    if old and new and old.fused_attentions:
        # An attention that a plugin computes is still fused, though not by TensorRT.
        was, now = (
            old.fused_attentions + _plugin_attentions(baseline),
            new.fused_attentions + _plugin_attentions(candidate),
        )
        yield _no_fewer("attention kernels", was, now)
    if old and new and old.backend != new.backend:
        detail = "the two backends count kernels differently"
        yield Finding(gate="fusions", subject="kernels", verdict="inconclusive", detail=detail)
    else:
        kernels = [len(engine.kernels) / max(len(engine.profiles), 1) if engine else None for engine in (old, new)]
        yield _growth("fusions", "kernels", kernels[0], kernels[1], threshold, format_number)


def coverage_gate(baseline: Manifest, candidate: Manifest, threshold: float) -> Iterator[Finding]:
    before, after = baseline.precision, candidate.precision
    if before is None or after is None:
        yield _lacking("coverage", "", before is None, "no final graph")
        return
    known = {node.node for node in before.kept_fp32}
    added = [node for node in after.kept_fp32 if node.node not in known]
    if after.type == "fp32":
        cause = "; the candidate is FP32"
    elif added:
        more = f" and {len(added) - 3} more" if len(added) > 3 else ""
        cause = f"; now FP32: {quoted(node.node for node in added[:3])}{more} ({added[0].reason})"
    else:
        cause = ""
    # The share of nodes also falls when a rewrite removes narrow ones, which is no loss.
    shares = [("nodes", before.node_coverage, after.node_coverage)] if cause else []
    if before.quantization:
        old, new = (
            side.quantization.multiplications.get(before.type, 0.0) if side.quantization else 0.0
            for side in (before, after)
        )
        shares.insert(0, (f"{before.type} multiplications", old, new))
    elif not after.quantization:  # or its share would count INT8 weights against the baseline's FP16 ones
        shares.insert(0, ("weights", before.weight_coverage, after.weight_coverage))
    for subject, old, new in shares:
        lost = not old - new <= threshold + SLACK
        yield Finding(
            gate="coverage",
            subject=subject,
            verdict="fail" if lost else "pass",
            detail=f"{old:.1%} to {new:.1%} (limit {max(old - threshold, 0):.1%})" + (cause if lost else ""),
            baseline=old,
            candidate=new,
        )


def _rewrites(manifest: Manifest) -> Counter[str]:
    return Counter(record.name for record in manifest.passes if record.name.startswith("fuse_") for _ in record.rewrote)


def _plugin_attentions(manifest: Manifest) -> int:
    fusions = (record for record in manifest.passes if record.name == "fuse_attention")
    return sum(len(record.rewrote) for record in fusions if record.details.get("target") == "plugin")


def _no_fewer(subject: str, old: int, new: int) -> Finding:
    return Finding(
        gate="fusions",
        subject=subject,
        verdict="fail" if new < old else "pass",
        detail=f"{old} to {new}",
        baseline=old,
        candidate=new,
    )


def _growth(
    gate: Gate, subject: str, old: float | None, new: float | None, threshold: float, show: Callable[[float], str]
) -> Finding:
    if old is None or new is None:
        return _lacking(gate, subject, old is None, "no engine that reports it")
    change = f", {new / old - 1:+.1%}" if old else ""
    return Finding(
        gate=gate,
        subject=subject,
        verdict="pass" if new <= old * (1 + threshold + SLACK) else "fail",
        detail=f"{show(old)} to {show(new)}{change} (limit {threshold:+.1%})",
        baseline=old,
        candidate=new,
    )


def _lacking(gate: Gate, subject: str, in_baseline: bool, what: str) -> Finding:
    if in_baseline:
        return Finding(gate=gate, subject=subject, verdict="not_run", detail=f"the baseline has {what}")
    return Finding(gate=gate, subject=subject, verdict="inconclusive", detail=f"the candidate has {what}")

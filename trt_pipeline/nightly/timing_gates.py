"""The latency and throughput gates."""

from __future__ import annotations

import math
import statistics
from typing import Literal

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.nightly.findings import Finding, Verdict
from trt_pipeline.nightly.options import Thresholds
from trt_pipeline.nightly.shift import MIN_ROUNDS, Rounds, Shift, measure_shift, usable
from trt_pipeline.records.bench import BenchCase, BenchRecord, Mode, Telemetry
from trt_pipeline.report.speed import MODE_NAMES
from trt_pipeline.text import format_number

TimingGate = Literal["latency", "throughput"]
_MODES: dict[TimingGate, tuple[Mode, ...]] = {
    "latency": ("compute", "end_to_end"),
    "throughput": ("compute", "overlapped"),
}
#: The chance of taking noise for a change, shared between all the timings of one comparison.
_RISK = 0.01


def timing_gates(baseline: Manifest, candidate: Manifest, thresholds: Thresholds) -> list[Finding]:
    if baseline.bench is None:
        reason = "the baseline has no timings" if candidate.bench else "neither bundle has timings, which need a GPU"
        return [Finding(gate=gate, verdict="not_run", detail=reason) for gate in _MODES]
    if candidate.bench is None:
        return _undecided(f"the candidate has no timings: {candidate.stages['bench'].reason}")
    return compare_benches(baseline.bench, candidate.bench, thresholds)


def compare_benches(baseline: BenchRecord, candidate: BenchRecord, thresholds: Thresholds) -> list[Finding]:
    before, after = (f"{bench.gpu.name} ({bench.gpu.architecture})" for bench in (baseline, candidate))
    if before != after:
        return _undecided(f"timings from different GPUs are not compared: {before} and {after}")
    tests = [
        (gate, case, mode)
        for gate, modes in _MODES.items()
        for case in baseline.cases
        for mode in modes
        if mode in case.timings
    ]
    risk = _RISK / max(len({(case.name, mode) for _, case, mode in tests}), 1)
    findings = []
    for gate, case, mode in tests:
        subject = f"{case.name} {MODE_NAMES[mode]}"
        rounds = _comparable_rounds(baseline, candidate, case, mode)
        if isinstance(rounds, str):
            findings.append(Finding(gate=gate, subject=subject, verdict="inconclusive", detail=rounds))
            continue
        limit = math.log1p(thresholds.latency) if gate == "latency" else -math.log1p(-thresholds.throughput)
        shift, verdict, note = (_by_median if gate == "latency" else _by_mean)(*rounds, limit, risk)
        if verdict == "inconclusive":
            note = "too noisy to tell"
        elif disturbance := _disturbance(
            shift, limit, baseline.telemetry or Telemetry(), candidate.telemetry or Telemetry()
        ):
            verdict, note = "inconclusive", disturbance
        findings.append(_finding(gate, subject, verdict, shift, case.batch, getattr(thresholds, gate), note))
    return findings or _undecided("the baseline's benchmark has no cases")


def find_case(bench: BenchRecord, like: BenchCase) -> BenchCase | None:
    """The case with the same shapes, preferably in the same profile."""
    same = [case for case in bench.cases if case.shapes == like.shapes]
    return min(same, key=lambda case: case.profile != like.profile, default=None)


def _undecided(reason: str) -> list[Finding]:
    return [Finding(gate=gate, verdict="inconclusive", detail=reason) for gate in _MODES]


def _comparable_rounds(
    baseline: BenchRecord, candidate: BenchRecord, case: BenchCase, mode: Mode
) -> tuple[Rounds, Rounds] | str:
    """Both sides' samples, or why they cannot be compared."""
    twin = find_case(candidate, case)
    if twin is None or mode not in twin.timings:
        return "the candidate was not timed at these shapes"
    if mode == "overlapped" and baseline.streams != candidate.streams:
        return f"the baseline used {baseline.streams} streams and the candidate {candidate.streams}"
    # Falling back from a graph is the engine's doing, and a real slowdown. Not asking for one is a changed setting.
    if case.cuda_graph != twin.cuda_graph and not (case.cuda_graph_fallback or twin.cuda_graph_fallback):
        return "only one side was timed with a CUDA graph"
    rounds = case.timings[mode].rounds, twin.timings[mode].rounds
    return rounds if all(map(usable, rounds)) else f"each side needs at least {MIN_ROUNDS} rounds of positive times"


def _by_median(baseline: Rounds, candidate: Rounds, limit: float, risk: float) -> tuple[Shift, Verdict, str]:
    shift = measure_shift(baseline, candidate)
    return shift, shift.verdict(limit, risk), ""


def _by_mean(baseline: Rounds, candidate: Rounds, limit: float, risk: float) -> tuple[Shift, Verdict, str]:
    """The mean sees an engine that stalls now and then. Where spikes drown the mean, the median decides."""
    mean = measure_shift(baseline, candidate, statistics.fmean)
    # Spikes give the mean far heavier tails than Student's t allows for.
    if (verdict := mean.verdict(limit, risk / 100)) != "inconclusive":
        return mean, verdict, ""
    median, verdict, _ = _by_median(baseline, candidate, limit, risk)
    if verdict == "pass" and mean.verdict(limit, risk) == "fail":
        return mean, "inconclusive", ""
    return median, verdict, "from median times, as the mean is too noisy"


def _disturbance(shift: Shift, limit: float, before: Telemetry, after: Telemetry) -> str | None:
    """How the state of the GPU may have put the shift on its side of the limit."""
    slower = shift.value > limit
    others = (after.other_processes or 0) - (before.other_processes or 0)
    if others > 0 if slower else others < 0:
        return f"another process used the GPU while the {'candidate' if slower else 'baseline'} ran"
    for old, new in ((before.sm_clock_mhz, after.sm_clock_mhz), (before.memory_clock_mhz, after.memory_clock_mhz)):
        if old and new and min(old.median, new.median) > 0:
            at_equal_clocks = shift.value - math.log(old.median / new.median)
            if (at_equal_clocks > limit) != slower:
                return f"the clocks differed: {old.median:.0f} and {new.median:.0f} MHz"
    return None


def _finding(
    gate: TimingGate, subject: str, verdict: Verdict, shift: Shift, batch: int, threshold: float, note: str
) -> Finding:
    sign, unit = (1, "ms") if gate == "latency" else (-1, "samples/s")
    before, after = (ms if sign > 0 else batch * 1000 / ms for ms in (shift.baseline_ms, shift.candidate_ms))
    low, change, high = (math.expm1(min(sign * shift.value + side * shift.margin(0.025), 20)) for side in (-1, 0, 1))
    detail = (
        f"{format_number(before)} to {format_number(after)} {unit}, {change:+.1%} "
        f"({low:+.1%} to {high:+.1%}; limit {sign * threshold:+.1%})"
    )
    detail += f"; {note}" if note else ""
    return Finding(gate=gate, subject=subject, verdict=verdict, detail=detail, baseline=before, candidate=after)

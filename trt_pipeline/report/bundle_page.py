"""A bundle's `report.html`, made from its manifest and golden files alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from markupsafe import Markup

from trt_pipeline.bundle.manifest import Manifest
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.records.engine import Backend, Totals
from trt_pipeline.records.metrics import metric_label
from trt_pipeline.records.precision import KeptNode
from trt_pipeline.report import accuracy, speed, work
from trt_pipeline.report.charts import Bar, bar_chart
from trt_pipeline.report.html import render
from trt_pipeline.report.pictures import embed, sample_pictures
from trt_pipeline.report.tuning import tuning_chart
from trt_pipeline.tasks.outputs import find_measure
from trt_pipeline.tasks.summary import headline_metrics, worst_cases
from trt_pipeline.text import format_bytes, format_number


@dataclass(frozen=True)
class Banner:
    tone: Literal["passed", "failed", "partial"]
    headline: str
    detail: str


def render_report(bundle: Bundle) -> str:
    manifest = bundle.manifest
    engine = manifest.engine
    return render(
        "bundle.html",
        m=manifest,
        verdict=verdict(manifest),
        not_run=not_run(manifest),
        tiles=_tiles(manifest),
        pictures=sample_pictures(bundle),
        accuracy=accuracy,
        worst_cases=worst_cases,
        speed=speed,
        tuning_chart=tuning_chart,
        work=work,
        breakdowns=work.breakdowns(manifest),
        kernel_charts=_kernel_charts,
        metric_label=metric_label,
        embed=partial(embed, bundle),
        kept=_by_reason(manifest.precision.kept_fp32 if manifest.precision else []),
        backend=engine and Backend(name=engine.backend, version=engine.tensorrt_version),
        kernel_kinds=Counter(kernel.kind for kernel in engine.kernels).most_common() if engine else [],
    )


def verdict(manifest: Manifest) -> Banner:
    """Green only for an engine that was executed and agreed with the oracle, with nothing to qualify that."""
    if stage := manifest.failed_stage:
        return Banner("failed", f"Failed at {stage}", manifest.stages[stage].reason or "")
    passed = {stage for stage, record in manifest.stages.items() if record.status == "passed"}
    if manifest.timing_only:
        return Banner("partial", "For timing only", "No real sample was tried, so this engine must not be served.")
    if "verify" in passed:
        tone: Literal["passed", "partial"] = "partial" if manifest.warnings else "passed"
        headline, detail = "Verified on a GPU", "The engine was executed and agrees with the oracle."
    elif "check" not in passed:
        return Banner("partial", "Not checked", "The run stopped before any graph was compared with the oracle.")
    elif "build" in passed:
        tone, headline = "partial", "Checked and built, not yet verified on a GPU"
        detail = "The graph that TensorRT was given agrees with the oracle. The engine itself has not been tried."
    else:
        tone, headline, detail = "partial", "Checked, not built", "The final graph agrees with the oracle."
    return Banner(tone, f"{headline}, with warnings" if manifest.warnings else headline, detail)


def not_run(manifest: Manifest) -> dict[str, list[str]]:
    """The stages that did not run, by reason."""
    stages: dict[str, list[str]] = {}
    for stage, record in manifest.stages.items():
        if record.status == "not_run":
            stages.setdefault((record.reason or "no reason was recorded").rstrip("."), []).append(stage)
    return stages


def _tiles(manifest: Manifest) -> dict[str, str]:
    """The few figures that most readers come for."""
    tiles = {}
    if scores := manifest.evaluation:
        final, before = (scores.engine or scores.final)[scores.metric], scores.reference[scores.metric]
        tiles[f"{metric_label(scores.metric)} (FP32: {before:.3f})"] = f"{final:.3f}"
    if (record := manifest.verify or manifest.check) and record.passed:
        for name, value in headline_metrics(record.trials, record.criteria).items():
            tiles[find_measure(name).label.capitalize()] = find_measure(name).spell(value)
    if manifest.precision and manifest.precision.type != "fp32":
        tiles[f"Weights in {manifest.precision.type.upper()}"] = f"{manifest.precision.weight_coverage:.1%}"
    if engine := manifest.engine:
        tiles |= {"Plan": format_bytes(engine.size_bytes), "Kernels": str(len(engine.kernels))}
        for first in engine.work[:1]:
            totals = Totals.of(first.kernels)
            tiles["Bytes moved"] = format_bytes(totals.bytes_moved)
            if first.saving and first.saving.after == totals:  # a quantised engine's was counted in FP16
                tiles["Without optimize"] = format_bytes(first.saving.before.bytes_moved)
    for case in manifest.bench.cases[:1] if manifest.bench else []:
        if timing := case.timings.get("compute"):
            tiles[f"Compute, batch {case.batch}"] = f"{format_number(timing.p50.value)} ms"
    return tiles


def _kernel_charts(breakdown: work.Breakdown) -> list[Markup]:
    def chart(title: str, height: Callable[[work.KernelRow], float]) -> Markup:
        bars = [Bar(height(row), int(row.kernel.only_copies), note(row)) for row in breakdown.rows]
        return bar_chart(title, bars, ("computes", "only copies"), "kernels, in the order of execution")

    def note(row: work.KernelRow) -> str:
        time = "" if row.milliseconds is None else f", {format_number(row.milliseconds)} ms"
        return f"{row.number}. {row.title}: {row.size}{time}\n{row.place}"

    charts = [chart("MB moved, counted", lambda row: (row.kernel.bytes_moved or 0) / 1e6)]
    if breakdown.timed:
        charts.append(chart("Milliseconds, measured", lambda row: row.milliseconds or 0))
    return charts


def _by_reason(nodes: list[KeptNode]) -> list[tuple[str, list[KeptNode]]]:
    groups: dict[str, list[KeptNode]] = {}
    for node in nodes:
        groups.setdefault(node.reason, []).append(node)
    return sorted(groups.items(), key=lambda group: -len(group[1]))

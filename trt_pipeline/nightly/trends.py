"""How a model's figures have moved from run to run."""

from __future__ import annotations

from collections.abc import Sequence

from markupsafe import Markup

from trt_pipeline.nightly.results import HistoryEntry
from trt_pipeline.records.metrics import metric_label
from trt_pipeline.report.charts import Point, Series, line_chart
from trt_pipeline.text import format_number

SHOWN_RUNS = 90
#: A field of `Figures`, its chart's title, and its unit.
_CHARTS = (
    ("latency_ms", "Median latency, ms", 1),
    ("throughput", "Samples per second", 1),
    ("score", "Accuracy on the labels", 1),
    ("error", "Worst error against the reference", 1),
    ("plan_bytes", "Plan, MB", 1e6),
    ("activation_bytes", "Activation memory, MB", 1e6),
)


def trend_charts(model: str, runs: Sequence[HistoryEntry]) -> list[Markup]:
    """Nothing until there are two runs to join."""
    if len(runs) < 2:
        return []
    every = -(-len(runs) // 6)
    ticks = {float(position): run.started[5:10] for position, run in enumerate(runs) if position % every == 0}
    charts = (
        line_chart(
            title, _series(model, runs, field, unit), "run", x_ticks=ticks, from_zero=False, log=field == "error"
        )
        for field, title, unit in _CHARTS
    )
    return [chart for chart in charts if chart]


def _series(model: str, runs: Sequence[HistoryEntry], field: str, unit: float) -> list[Series]:
    lines: dict[str, list[Point]] = {}
    for position, run in enumerate(runs):
        for job in run.jobs:
            if job.model == model and (value := getattr(job.figures, field)) is not None:
                label = job.name.removeprefix(f"{model}/")
                if field in ("latency_ms", "throughput"):  # another GPU or shape starts another line
                    label += f", {job.figures.gpu} {job.figures.shapes}"
                elif field == "score":
                    label += f", {metric_label(job.figures.metric or '')}"
                note = f"{label}: {format_number(value / unit)} on {run.started[:10]}, {job.status}"
                alarm = job.status in ("regressed", "failed")
                lines.setdefault(label, []).append(Point(position, value / unit, note, alarm=alarm))
    return [Series(label, points) for label, points in lines.items()]

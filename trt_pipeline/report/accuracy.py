"""The evidence of `check` and `verify`, boiled down to worst cases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from trt_pipeline.records.check import CheckRecord
from trt_pipeline.records.comparison import Comparison, Criteria
from trt_pipeline.records.fault import TensorError
from trt_pipeline.report.charts import Point, Series, line_chart
from trt_pipeline.report.text import format_number

METRIC_NAMES = {
    "relative": "relative error",
    "absolute": "absolute error",
    "cosine": "cosine similarity",
    "agreement": "agreement",
    "expected": "expected",
    "found": "found",
    "unmatched": "unmatched",
    "box_error": "box error",
    "score_error": "score error",
}
#: These are 1 when all is well.
SIMILARITIES = ("cosine", "agreement")
_COUNTS = ("expected", "found", "unmatched")
_MAX_DOTS = 120


@dataclass(frozen=True)
class Worst:
    """One output of one graph or engine, over all batches."""

    subject: str
    output: str
    batches: int
    metrics: dict[str, float]
    problems: list[str]
    empty: bool


def worst_cases(record: CheckRecord) -> list[Worst]:
    groups: dict[tuple[str, str], list[tuple[str, Comparison]]] = {}
    for trial in record.trials:
        for comparison in trial.comparisons:
            groups.setdefault((trial.subject, comparison.output), []).append((trial.case, comparison))
    return [_worst(subject, output, results) for (subject, output), results in groups.items()]


def final_worst_cases(record: CheckRecord) -> list[Worst]:
    """Those of the last graph tried, or of the engine."""
    return [row for row in worst_cases(record) if row.subject == record.trials[-1].subject]


def _worst(subject: str, output: str, results: list[tuple[str, Comparison]]) -> Worst:
    values: dict[str, list[float]] = {}
    for _, comparison in results:
        for metric, value in comparison.metrics.items():
            values.setdefault(metric, []).append(value)
    return Worst(
        subject,
        output,
        len(results),
        {
            metric: sum(seen) if metric in _COUNTS else min(seen) if metric in SIMILARITIES else max(seen)
            for metric, seen in values.items()
        },
        [f"{case}: {comparison.problem}" for case, comparison in results if not comparison.passed],
        all(comparison.empty for _, comparison in results),
    )


def limits_for(output: str, criteria: Criteria) -> dict[str, float]:
    """The limit on each metric that has one."""
    if criteria.detections and output == "detections":
        return {"score_error": criteria.detection_tolerance.score}
    limits = criteria.outputs.get(output, criteria.default).model_dump(exclude={"top_k"})
    return {metric: limit for metric, limit in limits.items() if limit is not None}


def spell(metric: str, value: float) -> str:
    # Three digits would show every good similarity as 1.
    return f"{value:.7g}" if metric in SIMILARITIES else format_number(value)


def describe(metric: str, value: float, limit: float | None) -> str:
    text = f"{METRIC_NAMES.get(metric, metric)} {spell(metric, value)}"
    return text if limit is None else f"{text} (limit {spell(metric, limit)})"


def error_chart(record: CheckRecord) -> Markup:
    errors = record.errors_along_graph
    fault = record.fault.tensor if record.fault else None
    every = math.ceil(len(errors) / _MAX_DOTS)
    steepest = {error.tensor for error, _ in steepest_rises(errors)}
    points = [
        Point(
            position,
            _level(error),
            f"{error.node} ({error.op}): {_error_text(error)}"
            if position % every == 0 or error.tensor in steepest or error.tensor == fault
            else "",
            alarm=error.tensor == fault or error.relative is None,
        )
        for position, error in enumerate(errors)
    ]
    overflowed = any(error.relative is None for error in errors)
    limit = None if record.criteria.detections else record.criteria.default.relative
    return line_chart(
        "Relative error of each tensor against FP32" + "; those not finite are at the top" * overflowed,
        [Series("error", points)],
        "tensors in execution order",
        log=True,
        limit=("limit on outputs", limit) if limit else None,
        size=(1040, 250),
    )


def steepest_rises(errors: Sequence[TensorError], count: int = 5) -> list[tuple[TensorError, float]]:
    """The tensors that most exceed the worst error before them, each with that earlier error."""
    rises, worst = [], 0.0
    for error in errors:
        if _level(error) > worst:
            rises.append((error, worst))
            worst = _level(error)
    return sorted(rises, key=lambda rise: rise[1] - _level(rise[0]))[:count]


def _level(error: TensorError) -> float:
    return math.inf if error.relative is None else error.relative


def _error_text(error: TensorError) -> str:
    return "not finite" if error.relative is None else format_number(error.relative)

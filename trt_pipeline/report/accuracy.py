"""The evidence of `check` and `verify`, boiled down to worst cases."""

from __future__ import annotations

import math
from collections.abc import Sequence

from markupsafe import Markup

from trt_pipeline.records.check import CheckRecord
from trt_pipeline.records.fault import TensorError
from trt_pipeline.report.charts import Point, Series, line_chart
from trt_pipeline.tasks.outputs import declared_tasks, find_measure, task_named
from trt_pipeline.tasks.summary import Worst
from trt_pipeline.text import format_number

_MAX_DOTS = 120


def describe(row: Worst, record: CheckRecord) -> list[str]:
    """Each measure, with its limit if the record has that of this graph."""
    task = task_named(record.criteria_of(row.subject), row.output)
    limits = task.limits(row.metrics) if row.subject == record.trials[-1].subject else {}
    found = []
    for name, value in row.metrics.items():
        measure = find_measure(name)
        limit = f" (limit {measure.spell(limits[name])})" if name in limits else ""
        found.append(f"{measure.label} {measure.spell(value)}{limit}")
    return found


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
    limit = None if declared_tasks(record.criteria) else record.criteria.default.relative
    title = "Relative error of each tensor against FP32"
    return line_chart(
        f"{title}; those not finite are at the top" if overflowed else title,
        [Series("error", points)],
        "tensors in execution order",
        log=True,
        limit=("limit on outputs", limit) if limit else None,
        size=(1040, 250),
    )


def drift_chart(record: CheckRecord) -> Markup:
    """Of the sequences that fare worst."""
    series = [
        Series(one.sample, [Point(at * one.steps // len(one.errors), error, "") for at, error in enumerate(one.errors)])
        for one in sorted(record.drifts, key=lambda one: -max(one.errors))[:4]
    ]
    return line_chart(
        "Relative error of the outputs, with each side on its own state", series, "step", size=(1040, 250)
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

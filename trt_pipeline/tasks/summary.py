"""Many comparisons, boiled down to their worst cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trt_pipeline.records.comparison import Comparison, Criteria, Trial
from trt_pipeline.tasks.outputs import find_measure, task_named
from trt_pipeline.text import counted


@dataclass(frozen=True)
class Worst:
    """One task of one graph or engine, over all batches."""

    subject: str
    output: str
    batches: int
    metrics: dict[str, float]
    problems: list[str]
    empty: bool


def worst_cases(trials: Sequence[Trial]) -> list[Worst]:
    """Where the limits apply to all samples together, the pooled figures stand for the worst."""
    pooled = {trial.subject for trial in trials if trial.pooled}
    groups: dict[tuple[str, str], list[tuple[str, Comparison]]] = {}
    for trial in trials:
        for comparison in trial.comparisons if trial.pooled or trial.subject not in pooled else ():
            groups.setdefault((trial.subject, comparison.output), []).append((trial.case, comparison))
    return [_worst(subject, output, _batches(trials, subject), found) for (subject, output), found in groups.items()]


def final_worst_cases(trials: Sequence[Trial]) -> list[Worst]:
    """Those of the last graph tried, or of the engine."""
    return [row for row in worst_cases(trials) if row.subject == trials[-1].subject]


def main_error(trials: Sequence[Trial], criteria: Criteria) -> float | None:
    """One figure for a table of runs."""
    errors = (row.metrics.get(task_named(criteria, row.output).main_measure) for row in final_worst_cases(trials))
    return max((error for error in errors if error is not None), default=None)


def headline_metrics(trials: Sequence[Trial], criteria: Criteria) -> dict[str, float]:
    """The worst of each measure that a summary shows, over all outputs."""
    # An output that only may be a classifier's is judged by its top class, but not presented as one.
    unsure = {name for name, found in criteria.kinds.items() if found.suspected}
    rows = [
        {name: value for name, value in row.metrics.items() if name != "top_class" or row.output not in unsure}
        for row in final_worst_cases(trials)
    ]
    names = dict.fromkeys(name for metrics in rows for name in metrics if find_measure(name).brief)
    return {name: find_measure(name).worst([metrics[name] for metrics in rows if name in metrics]) for name in names}


def summarise(trials: Sequence[Trial], criteria: Criteria) -> str:
    """The worst errors of the last graph or engine tried, in one line."""
    count = _batches(trials, trials[-1].subject)
    figures = (find_measure(name).brief.format(value) for name, value in headline_metrics(trials, criteria).items())
    return ", ".join([counted(count, "batch", "batches"), *figures])


def empty_output_warnings(trials: Sequence[Trial], criteria: Criteria) -> list[str]:
    return [task_named(criteria, row.output).empty_warning() for row in final_worst_cases(trials) if row.empty]


def _batches(trials: Sequence[Trial], subject: str) -> int:
    return sum(trial.subject == subject and not trial.pooled for trial in trials)


def _worst(subject: str, output: str, batches: int, results: list[tuple[str, Comparison]]) -> Worst:
    values: dict[str, list[float]] = {}
    for _, comparison in results:
        for metric, value in comparison.metrics.items():
            values.setdefault(metric, []).append(value)
    return Worst(
        subject,
        output,
        batches,
        {metric: find_measure(metric).worst(seen) for metric, seen in values.items()},
        [f"{case}: {comparison.problem}" for case, comparison in results if not comparison.passed],
        all(comparison.empty for _, comparison in results),
    )

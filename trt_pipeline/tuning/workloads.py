"""The batch that a goal is about."""

from __future__ import annotations

from collections.abc import Sequence

from trt_pipeline.bench.cases import Workload, plan_workloads
from trt_pipeline.errors import InputError
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.tuning import Goal
from trt_pipeline.shapes import BatchAxes, Profile, batch_size, shapes_at


def batch_sizes(profiles: Sequence[Profile], axes: BatchAxes, goal: Goal) -> list[int]:
    """The sizes that may meet the goal, the most wanted first."""
    if goal.batch:
        return [goal.batch]
    if goal.kind == "latency":
        return [batch_size(shapes_at(profiles[0], "opt"), axes)]
    workloads = plan_workloads(profiles, axes, BenchOptions(latency_budget_ms=goal.latency_budget_ms))
    return sorted({workload.batch for workload in workloads}, reverse=True)[: None if goal.latency_budget_ms else 1]


def workload_at(profiles: Sequence[Profile], axes: BatchAxes, batch: int) -> Workload:
    """In the first profile that takes it, with the other axes at their optimum."""
    try:
        return plan_workloads(profiles, axes, BenchOptions(batch_sizes=[batch]))[0]
    except InputError as error:
        raise InputError(f"--batch {batch}: {error}") from error

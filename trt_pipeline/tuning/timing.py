"""Timing a candidate in turns with the base."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from trt_pipeline.bench.cases import real_inputs
from trt_pipeline.bench.modes import Sampler, samplers
from trt_pipeline.bench.rounds import measure
from trt_pipeline.bench.run import launching
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.bundle.usage import known_keys
from trt_pipeline.gpu.engine import open_engine
from trt_pipeline.gpu.feeds import choose_profile
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.tuning import Goal
from trt_pipeline.schema import Record
from trt_pipeline.tuning.workloads import batch_sizes, workload_at

#: How many batches give a p99.
_TAIL_RUNS = 200


class Side(Record):
    batch: int
    p99_ms: float
    cuda_graph: bool
    rounds: list[list[float]] = []


class Timed(Record):
    base: Side
    candidate: Side


def time_in_turns(base: Bundle, candidate: Bundle, goal: Goal) -> Timed:
    options = BenchOptions(**known_keys(base, "bench", BenchOptions))
    options = options.model_copy(update={"streams": 1, "min_rounds": options.max_rounds})  # neither side stops early
    with ExitStack() as stack:
        ready = [_make_ready(stack, bundle, base, goal, options) for bundle in (base, candidate)]
        timings = measure({number: sampler for number, (_, sampler) in enumerate(ready)}, 1, options, lambda: None)
    first, second = (side.model_copy(update={"rounds": timings[n].rounds}) for n, (side, _) in enumerate(ready))
    return Timed(base=first, candidate=second)


def _make_ready(
    stack: ExitStack, bundle: Bundle, base: Bundle, goal: Goal, options: BenchOptions
) -> tuple[Side, Sampler]:
    """At the first batch size that is within the budget, or else the last. Both sides get the base's samples."""
    engine = stack.enter_context(open_engine(bundle.path, bundle.engine))
    attempt = stack.enter_context(ExitStack())
    for size in batch_sizes(base.engine.profiles, base.batch_axes, goal):
        attempt.close()
        workload = workload_at(base.engine.profiles, base.batch_axes, size)
        feeds = real_inputs(base, workload)
        workload = replace(workload, profile=choose_profile(bundle.engine.profiles, workload.shapes))
        launchers, fallback = attempt.enter_context(launching(engine, workload, feeds, options))
        modes = samplers(launchers)
        p99 = float(np.percentile(modes["end_to_end"](_TAIL_RUNS), 99))
        if p99 <= (goal.latency_budget_ms or np.inf):
            break
    side = Side(batch=size, p99_ms=p99, cuda_graph=options.cuda_graph and fallback is None)
    return side, modes["end_to_end" if goal.kind == "latency" else "compute"]

"""The `bench` stage: every workload in every mode, with the state of the GPU beside the figures."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from trt_pipeline import host
from trt_pipeline.bench import trtexec
from trt_pipeline.bench.cases import Workload, plan_workloads, real_inputs
from trt_pipeline.bench.first_result import time_first_result
from trt_pipeline.bench.modes import Launcher, samplers
from trt_pipeline.bench.rounds import measure
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.gpu.cuda_graph import NotCapturable, captured
from trt_pipeline.gpu.engine import Engine, open_engine
from trt_pipeline.gpu.execution import Execution
from trt_pipeline.gpu.telemetry import Monitor
from trt_pipeline.inputs.state.decoder import Decoder
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.bench import BenchCase, BenchRecord, BestBatch, Generation, LayerTime, Telemetry
from trt_pipeline.shapes import Tensors
from trt_pipeline.text import counted

_PROFILED_RUNS = 11


def bench_engine(bundle: Bundle, options: BenchOptions, on_progress: Callable[[str, int, int], None]) -> BenchRecord:
    workloads = plan_workloads(bundle.engine.profiles, bundle.batch_axes, options)
    state = frozenset(itertools.chain(*bundle.signature.state.items()))
    workloads = [replace(workload, resident=state) for workload in workloads]
    program = trtexec.find_trtexec(bundle.engine.backend) if options.trtexec else None
    cases = []
    on_progress("timing the first result", 0, len(workloads))
    first_result = time_first_result(bundle, workloads[0])
    with open_engine(bundle.path, bundle.engine) as engine, closing(Monitor(engine.cuda)) as monitor:
        for done, workload in enumerate(workloads):
            on_progress(f"timing {workload.name}", done, len(workloads))
            cases.append(_time(engine, workload, real_inputs(bundle, workload), options, monitor))
        telemetry = monitor.summary()

    warnings = [*_case_warnings(cases, options), *_gpu_warnings(telemetry, monitor.unavailable)]
    if bundle.manifest.stages["verify"].status == "failed":
        warnings.append("the engine had failed verify when it was timed.")
    if program:
        for index, workload in enumerate(workloads):
            on_progress(f"trtexec on {workload.name}", index, len(workloads))
            cases[index], remarks = trtexec.compare(
                program, bundle, cases[index], real_inputs(bundle, workload), options
            )
            warnings += remarks
    return BenchRecord(
        gpu=host.require_gpu(),
        cases=cases,
        streams=options.streams,
        best=best_batch(cases, options.latency_budget_ms) if options.latency_budget_ms else None,
        first_result=first_result,
        generation=_generation(bundle, cases),
        telemetry=telemetry,
        warnings=warnings,
    )


def _generation(bundle: Bundle, cases: Sequence[BenchCase]) -> Generation | None:
    if (decoder := Decoder.of(bundle.signature)) is None:
        return None
    prefill = next((case for case in cases if not decoder.past(case.shapes)), None)
    decode = next((case for case in cases if decoder.past(case.shapes) and case.shapes[decoder.ids][1] == 1), None)
    if prefill is None or decode is None:
        return None
    return Generation(
        prompt_tokens=prefill.shapes[decoder.ids][1],
        first_token_ms=prefill.timings["end_to_end"].p50.value,
        cached_tokens=decoder.past(decode.shapes),
        tokens_per_second=1000 * decode.batch / decode.timings["end_to_end"].p50.value,
    )


def best_batch(cases: Sequence[BenchCase], budget_ms: float) -> BestBatch:
    within = [case for case in cases if case.timings["end_to_end"].p99.value <= budget_ms]
    best = max(within, key=lambda case: case.timings["end_to_end"].throughput.value, default=None)
    return BestBatch(budget_ms=budget_ms, case=best.name if best else None)


@contextmanager
def launching(
    engine: Engine, workload: Workload, feeds: Tensors, options: BenchOptions
) -> Iterator[tuple[list[Launcher], str | None]]:
    """A launcher for each stream, and why they are not CUDA graphs if those were asked for."""
    with ExitStack() as stack:
        executions = [
            stack.enter_context(_primed(engine, workload, feeds, cuda_graph=options.cuda_graph))
            for _ in range(options.streams)
        ]
        launchers, fallback = [Launcher(execution, execution.enqueue) for execution in executions], None
        if options.cuda_graph:
            try:
                launchers = [Launcher(execution, stack.enter_context(captured(execution))) for execution in executions]
            except NotCapturable as reason:
                fallback = str(reason)
        yield launchers, fallback


def _time(engine: Engine, workload: Workload, feeds: Tensors, options: BenchOptions, monitor: Monitor) -> BenchCase:
    with launching(engine, workload, feeds, options) as (launchers, fallback):
        timings = measure(samplers(launchers), workload.batch, options, monitor.read)
    return BenchCase(
        name=workload.name,
        profile=workload.profile,
        batch=workload.batch,
        shapes=workload.shapes,
        timings=timings,
        cuda_graph=options.cuda_graph and fallback is None,
        cuda_graph_fallback=fallback,
        layers=_time_layers(engine, workload, feeds) if options.layers else [],
    )


def _time_layers(engine: Engine, workload: Workload, feeds: Tensors) -> list[LayerTime]:
    with _primed(engine, workload, feeds, cuda_graph=False) as execution:
        runs = execution.time_layers(_PROFILED_RUNS)
    return [
        LayerTime(name=name, milliseconds=round(statistics.median(run.get(name, 0) for run in runs), 5))
        for name in runs[-1]
    ]


@contextmanager
def _primed(engine: Engine, workload: Workload, feeds: Tensors, *, cuda_graph: bool) -> Iterator[Execution]:
    """An execution that has run once, so that its inputs are on the GPU and all its memory is allocated."""
    with closing(Execution(engine, specialised=True, cuda_graph=cuda_graph)) as execution:
        execution.infer(feeds, workload.profile)
        execution.resident = workload.resident
        yield execution


def _case_warnings(cases: Sequence[BenchCase], options: BenchOptions) -> Iterator[str]:
    for reason in dict.fromkeys(case.cuda_graph_fallback for case in cases if case.cuda_graph_fallback):
        yield f"the engine was timed without a CUDA graph, because {reason}."
    unstable = [f"{case.name} {mode}" for case in cases for mode, timing in case.timings.items() if not timing.stable]
    if unstable:
        yield (
            f"the median did not settle within {100 * options.stable_within:g}% in {options.max_rounds} rounds for "
            f"{', '.join(unstable)}. Lock the GPU's clocks, or raise bench.max_rounds."
        )


def _gpu_warnings(telemetry: Telemetry | None, unavailable: str) -> Iterator[str]:
    if telemetry is None:
        yield f"clocks, temperature and other users of the GPU were not recorded: {unavailable}."
        return
    if telemetry.throttling:
        yield f"the GPU was throttled while it was timed ({', '.join(telemetry.throttling)})."
    if others := telemetry.other_processes:
        yield f"{counted(others, 'other process', 'other processes')} used the GPU while it was timed."

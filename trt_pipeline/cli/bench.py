"""`bench`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from trt_pipeline.cli.options import AsJson, BundlePath
from trt_pipeline.cli.verify import show_stage

if TYPE_CHECKING:
    from trt_pipeline.records.bench import BenchRecord, Estimate

Batches = Annotated[list[int] | None, typer.Option("--batch", metavar="N", help="A batch size to time. Repeat it.")]
Budget = Annotated[
    float | None, typer.Option("--latency-budget", metavar="MS", help="Name the best batch with its p99 within this.")
]
CudaGraph = Annotated[bool | None, typer.Option("--cuda-graph/--no-cuda-graph", help="Replay as a CUDA graph.")]
Streams = Annotated[int | None, typer.Option(metavar="N", help="How many batches to overlap.")]
Trtexec = Annotated[bool | None, typer.Option("--trtexec/--no-trtexec", help="Run trtexec too, and show the ratio.")]


def bench(
    bundle: BundlePath,
    batches: Batches = None,
    budget: Budget = None,
    cuda_graph: CudaGraph = None,
    streams: Streams = None,
    trtexec: Trtexec = None,
    as_json: AsJson = False,
) -> None:
    """Time a bundle's engine on this host's GPU. Options default to the recipe's bench section."""
    from trt_pipeline.pipeline import on_gpu

    work = partial(
        on_gpu.benchmark,
        bundle,
        batch_sizes=batches or None,
        latency_budget_ms=budget,
        cuda_graph=cuda_graph,
        streams=streams,
        trtexec=trtexec,
    )
    record = show_stage("bench", lambda observer: work(observer=observer), as_json).manifest.bench
    if record and not as_json:
        print(f"\n{timing_table(record)}")


def timing_table(record: BenchRecord) -> str:
    rows = [("case", "mode", "p50 ms", "p90 ms", "p99 ms", "samples/s")]
    notes = []
    for case in record.cases:
        for index, (mode, timing) in enumerate(case.timings.items()):
            latencies = (_with_margin(timing.p50, ".3f"), f"{timing.p90.value:.3f}", f"{timing.p99.value:.3f}")
            p50, p90, p99 = ("", "", "") if mode == "overlapped" else latencies
            rows.append(("" if index else case.name, mode, p50, p90, p99, _with_margin(timing.throughput, ",.1f")))
        if theirs := case.trtexec:
            notes.append(f"{case.name}: {theirs.ratio:.3f} of trtexec's {theirs.throughput:,.1f} samples/s.")
    if first := record.first_result:
        notes.append(f"First result: {first.cold_ms:,.0f} ms cold, {first.warm_ms:,.0f} ms warm ({first.case}).")
    if record.generation:
        notes.append(record.generation.summary)
    if best := record.best:
        notes.append(f"Best with an end-to-end p99 within {best.budget_ms:g} ms: {best.case or 'none is that fast'}.")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>>", widths, strict=True))
        for row in rows
    ]
    return "\n".join([*lines, *notes])


def _with_margin(estimate: Estimate, style: str) -> str:
    return f"{estimate.value:{style}} +/- {estimate.high - estimate.value:{style}}"

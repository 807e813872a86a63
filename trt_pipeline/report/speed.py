"""The benchmark's plots."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from markupsafe import Markup

from trt_pipeline.records.bench import BenchCase, BenchRecord, Estimate, LayerTime, Mode, Timing
from trt_pipeline.report.charts import Point, Series, line_chart
from trt_pipeline.text import format_number

MODE_NAMES: dict[Mode, str] = {
    "compute": "compute",
    "transfer": "transfer",
    "end_to_end": "end to end",
    "overlapped": "overlapped",
}


def charts(bench: BenchRecord) -> list[Markup]:
    latency = _by_case(bench, "Median latency, ms", ("compute", "end_to_end", "transfer"), lambda timing: timing.p50)
    throughput = _by_case(
        bench, "Samples per second", ("compute", "end_to_end", "overlapped"), lambda timing: timing.throughput
    )
    timed = {case.name: case.timings["compute"].rounds for case in bench.cases if "compute" in case.timings}
    tails = [Series(name, _percentiles(rounds)) for name, rounds in timed.items()]
    drifts = [Series(name, _drift(rounds)) for name, rounds in timed.items()]
    return [
        latency,
        throughput,
        line_chart("Compute time, % over the median", tails, "percentile"),
        line_chart("Each round's median, % from the overall one", drifts, "round"),
    ]


def slowest_layers(case: BenchCase, count: int = 10) -> list[tuple[LayerTime, float]]:
    """Each with its share of the total."""
    total = sum(layer.milliseconds for layer in case.layers) or 1.0
    slowest = sorted(case.layers, key=lambda layer: -layer.milliseconds)[:count]
    return [(layer, layer.milliseconds / total) for layer in slowest]


def _by_case(bench: BenchRecord, title: str, modes: tuple[Mode, ...], pick: Callable[[Timing], Estimate]) -> Markup:
    def point(position: int, case: BenchCase, mode: Mode) -> Point:
        estimate = pick(case.timings[mode])
        value, low, high = map(format_number, (estimate.value, estimate.low, estimate.high))
        note = f"{case.name}, {MODE_NAMES[mode]}: {value} ({low} to {high})"
        return Point(position, estimate.value, note, (estimate.low, estimate.high))

    cases = list(enumerate(bench.cases))
    series = [
        Series(MODE_NAMES[mode], points)
        for mode in modes
        if (points := [point(position, case, mode) for position, case in cases if mode in case.timings])
    ]
    several = len({case.profile for case in bench.cases}) > 1
    ticks = {float(n): f"{case.profile}/{case.batch}" if several else str(case.batch) for n, case in cases}
    return line_chart(title, series, "profile/batch" if several else "batch", x_ticks=ticks)


def _percentiles(rounds: list[list[float]]) -> list[Point]:
    samples, ranks = np.concatenate(rounds), np.arange(1, 100)
    excess = (np.percentile(samples, ranks) / np.median(samples) - 1) * 100
    return [Point(int(rank), float(value)) for rank, value in zip(ranks, excess, strict=True)]


def _drift(rounds: list[list[float]]) -> list[Point]:
    medians = np.array([np.median(samples) for samples in rounds])
    return [Point(number, float(value)) for number, value in enumerate((medians / np.median(medians) - 1) * 100, 1)]

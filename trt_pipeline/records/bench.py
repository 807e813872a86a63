"""How fast the engine ran, and where."""

from __future__ import annotations

from typing import Literal

from trt_pipeline.records.engine import Gpu
from trt_pipeline.schema import Record
from trt_pipeline.shapes import Shape

#: `compute` is the engine alone, `transfer` the copies in and out alone, and `end_to_end` one batch from host
#: memory back to host memory. `overlapped` is the time per batch while copies and compute share several streams,
#: so it gives a throughput and is not a latency.
Mode = Literal["compute", "transfer", "end_to_end", "overlapped"]


class Estimate(Record):
    """A figure with its 95% confidence interval, which treats a whole round as at most one observation."""

    value: float
    low: float
    high: float


class Timing(Record):
    """One mode of one case. Times are in milliseconds for a batch."""

    rounds: list[list[float]]
    """Every sample, in the order taken. Those of one round were taken back to back, so they are not independent."""
    p50: Estimate
    p90: Estimate
    p99: Estimate
    throughput: Estimate
    """Samples (not batches) per second, from the mean time."""
    stable: bool
    """Whether the interval of p50 became as narrow as was asked before the rounds ran out."""


class LayerTime(Record):
    name: str
    milliseconds: float
    """The median over the profiled runs."""


class TrtexecResult(Record):
    """NVIDIA's trtexec on the same plan, shapes and inputs, without transfers."""

    command: str
    throughput: float
    """Samples per second."""
    ratio: float
    """Our `compute` throughput over trtexec's."""


class BenchCase(Record):
    """One set of input shapes."""

    name: str
    """Such as `profile0-batch4`. Cases of two bundles are comparable if their `shapes` are equal."""
    profile: int
    batch: int
    shapes: dict[str, Shape]
    timings: dict[Mode, Timing]
    cuda_graph: bool
    """Whether the engine was replayed as a CUDA graph. Timings with and without one are not comparable."""
    cuda_graph_fallback: str | None = None
    """Why it was not, if one was asked for."""
    layers: list[LayerTime] = []
    """In the order of execution, from separate runs, since profiling slows the engine."""
    trtexec: TrtexecResult | None = None


class Span(Record):
    min: float
    median: float
    max: float


class Telemetry(Record):
    """The GPU's state, read straight after every round. What the driver does not report is null."""

    driver: str | None = None
    sm_clock_mhz: Span | None = None
    memory_clock_mhz: Span | None = None
    temperature_celsius: Span | None = None
    power_watts: Span | None = None
    throttling: list[str] = []
    """Every reason for which the clocks were held down, such as `power cap`."""
    other_processes: int | None = None
    """The most processes besides ours that used the GPU at once."""


class BestBatch(Record):
    """The case with the highest `end_to_end` throughput among those whose p99 is within the budget."""

    budget_ms: float
    case: str | None
    """Null if none is."""


class FirstResult(Record):
    """From reading the plan to the first outputs in host memory, once each, after CUDA and TensorRT have started."""

    case: str
    cold_ms: float
    """With an empty runtime cache, so that TensorRT-RTX compiles every kernel."""
    warm_ms: float
    """With the cache that the cold start left. Classic TensorRT has none, so this is just a second start."""


class Generation(Record):
    """A language model's speed, from the `end_to_end` medians of its prefill case and its decode case."""

    prompt_tokens: int
    first_token_ms: float
    cached_tokens: int
    tokens_per_second: float
    """For all rows of the batch together."""

    @property
    def summary(self) -> str:
        return (
            f"The first token takes {self.first_token_ms:.3g} ms after a prompt of {self.prompt_tokens}. "
            f"Then come {self.tokens_per_second:,.0f} tokens a second, with {self.cached_tokens} in the cache."
        )


class BenchRecord(Record):
    gpu: Gpu
    cases: list[BenchCase]
    streams: int
    """How many batches `overlapped` kept in flight."""
    best: BestBatch | None = None
    first_result: FirstResult | None = None
    generation: Generation | None = None
    telemetry: Telemetry | None = None
    """Null where NVML is not available."""
    warnings: list[str] = []

"""One round of each mode, timed by CUDA events. Each takes a count and gives that many times in milliseconds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from trt_pipeline.gpu.execution import Execution
from trt_pipeline.records.bench import Mode

Sampler = Callable[[int], list[float]]


@dataclass(frozen=True)
class Launcher:
    """A bound execution, and the way to launch it: directly, or as a CUDA graph."""

    execution: Execution
    launch: Callable[[], None]

    def transfer(self) -> None:
        self.execution.upload()
        self.execution.download()

    def serve(self) -> None:
        self.execution.upload()
        self.launch()
        self.execution.download()

    def events(self, count: int) -> list[Any]:
        """Made ahead, so that the timed loop only records them."""
        return [self.execution.engine.cuda.driver.Event() for _ in range(count)]

    def mark(self, event: Any) -> None:
        event.record(self.execution.stream)


def samplers(launchers: Sequence[Launcher]) -> dict[Mode, Sampler]:
    launcher = launchers[0]
    modes: dict[Mode, Sampler] = {
        "compute": partial(_back_to_back, launcher, launcher.launch),
        "transfer": partial(_back_to_back, launcher, launcher.transfer),
        "end_to_end": partial(_one_at_a_time, launcher),
    }
    if len(launchers) > 1:
        modes["overlapped"] = partial(_overlapped, launchers)
    return modes


def _back_to_back(launcher: Launcher, step: Callable[[], None], count: int) -> list[float]:
    """The host runs ahead, so the GPU never waits for it unless launching is what limits the engine."""
    events = launcher.events(count + 1)
    for event in events:  # the first step is not timed: it fills the queue
        step()
        launcher.mark(event)
    launcher.execution.stream.synchronize()
    return [start.time_till(end) for start, end in pairwise(events)]


def _one_at_a_time(launcher: Launcher, count: int) -> list[float]:
    """Each batch finds the GPU idle, as a request does."""
    start, end = launcher.events(2)
    times = []
    for _ in range(count):
        launcher.mark(start)
        launcher.serve()
        launcher.mark(end)
        launcher.execution.stream.synchronize()
        times.append(start.time_till(end))
    return times


def _overlapped(launchers: Sequence[Launcher], count: int) -> list[float]:
    """The time from one finished batch to the next, averaged over one cycle of the launchers."""
    [origin] = launchers[0].events(1)
    # One more cycle at either end, for the pipeline to fill and to drain.
    cycles = [launchers[0].events(len(launchers)) for _ in range(count + 2)]
    launchers[0].mark(origin)
    origin.synchronize()
    for cycle in cycles:
        for launcher, event in zip(launchers, cycle, strict=True):
            launcher.serve()
            launcher.mark(event)
    for launcher in launchers:
        launcher.execution.stream.synchronize()
    # Sorted, because streams need not finish in order.
    finished = sorted(origin.time_till(event) for cycle in cycles for event in cycle)
    ends = finished[len(launchers) - 1 :: len(launchers)][:-1]
    return [(end - start) / len(launchers) for start, end in pairwise(ends)]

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
class Lane:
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


def samplers(lanes: Sequence[Lane]) -> dict[Mode, Sampler]:
    lane = lanes[0]
    modes: dict[Mode, Sampler] = {
        "compute": partial(_back_to_back, lane, lane.launch),
        "transfer": partial(_back_to_back, lane, lane.transfer),
        "end_to_end": partial(_one_at_a_time, lane),
    }
    if len(lanes) > 1:
        modes["overlapped"] = partial(_overlapped, lanes)
    return modes


def _back_to_back(lane: Lane, step: Callable[[], None], count: int) -> list[float]:
    """The host runs ahead, so the GPU never waits for it unless launching is what limits the engine."""
    events = lane.events(count + 1)
    for event in events:  # the first step is not timed: it fills the queue
        step()
        lane.mark(event)
    lane.execution.stream.synchronize()
    return [start.time_till(end) for start, end in pairwise(events)]


def _one_at_a_time(lane: Lane, count: int) -> list[float]:
    """Each batch finds the GPU idle, as a request does."""
    start, end = lane.events(2)
    times = []
    for _ in range(count):
        lane.mark(start)
        lane.serve()
        lane.mark(end)
        lane.execution.stream.synchronize()
        times.append(start.time_till(end))
    return times


def _overlapped(lanes: Sequence[Lane], count: int) -> list[float]:
    """The time from one finished batch to the next, averaged over one turn of the lanes."""
    [origin] = lanes[0].events(1)
    # One more turn at either end, for the pipeline to fill and to drain.
    turns = [lanes[0].events(len(lanes)) for _ in range(count + 2)]
    lanes[0].mark(origin)
    origin.synchronize()
    for turn in turns:
        for lane, event in zip(lanes, turn, strict=True):
            lane.serve()
            lane.mark(event)
    for lane in lanes:
        lane.execution.stream.synchronize()
    # Sorted, because streams need not take fair turns.
    finished = sorted(origin.time_till(event) for turn in turns for event in turn)
    ends = finished[len(lanes) - 1 :: len(lanes)][:-1]
    return [(end - start) / len(lanes) for start, end in pairwise(ends)]

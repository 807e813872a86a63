"""Taking rounds of samples until the median settles."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

from trt_pipeline.bench.modes import Sampler
from trt_pipeline.bench.statistics import summarise
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.bench import Timing

#: A round is about this long, within these counts. The upper one bounds the size of the manifest.
_ROUND_MS, _FEWEST, _MOST = 250.0, 5, 40
#: Each round is led in by this share of the warm-up, untimed. That undoes what the mode before it did to the
#: clocks and caches, and spreads the rounds of a fast engine over enough time to see drift.
_LEAD_IN = 0.05
#: No step is taken to be shorter when working out how many fill a time, as the host could not launch them so fast.
_SHORTEST_MS = 0.02

KeyT = TypeVar("KeyT")


def measure(
    modes: Mapping[KeyT, Sampler], batch: int, options: BenchOptions, after_round: Callable[[], None]
) -> dict[KeyT, Timing]:
    """The modes take turns, so that drift falls on all alike. Each drops out once it is stable."""
    warm_up_ms = 1000 * options.warm_up_seconds
    first = next(iter(modes.values()))
    _run_for(first, warm_up_ms, _typical(first))
    typical = {mode: _typical(sample) for mode, sample in modes.items()}
    rounds: dict[KeyT, list[list[float]]] = {mode: [] for mode in modes}
    timings: dict[KeyT, Timing] = {}
    for number in range(1, options.max_rounds + 1):
        for mode, sample in modes.items():
            if mode in timings and timings[mode].stable:
                continue
            _run_for(sample, _LEAD_IN * warm_up_ms, typical[mode])
            rounds[mode].append(sample(min(max(round(_ROUND_MS / typical[mode]), _FEWEST), _MOST)))
            after_round()
            if number >= options.min_rounds:
                timings[mode] = summarise(rounds[mode], batch, options.stable_within)
    return timings


def _typical(sample: Sampler) -> float:
    return max(statistics.median(sample(3)), _SHORTEST_MS)


def _run_for(sample: Sampler, milliseconds: float, typical: float) -> None:
    """Counts the time as it is measured, since the first runs may be far slower than those after them."""
    while milliseconds > 0:
        times = sample(min(math.ceil(milliseconds / typical), _MOST))
        milliseconds -= max(sum(times), _SHORTEST_MS * len(times))

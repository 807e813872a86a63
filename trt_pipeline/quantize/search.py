"""Leaving the fewest multiplications in FP16 that meet the limit.

Sites are ranked by the squared error that each causes alone, for each of its multiplications. Independent errors add
in squares, so one trial of the whole graph predicts how many of the worst must go, and another confirms it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from trt_pipeline.precision.verdicts import Verdict

#: The search leaves this margin where it can, as the samples that calibration has not seen do a little worse.
_MARGIN = 0.7
#: Once a selection passes, the search stops after this many trials, or when no more than this share is at stake.
_ENOUGH_TRIALS, _CLOSE_SHARE = 4, 0.02


@dataclass(frozen=True)
class ScoredChoice:
    chosen: frozenset[str]
    share: float
    verdict: Verdict

    @property
    def error(self) -> float:
        return self.verdict.error


Attempt = Callable[[frozenset[str]], Verdict]


class Search:
    def __init__(
        self,
        shares: Mapping[str, float],
        measure_errors: Callable[[], Mapping[str, float]],
        forced: Collection[str],
        min_share: float,
        attempt: Attempt,
    ) -> None:
        """`shares` are the sites' shares of all multiplications. Errors are measured only if a site must go."""
        self._shares, self._measure_errors, self._attempt = shares, measure_errors, attempt
        self._free, self._min_share = [name for name in shares if name not in forced], min_share

    @cached_property
    def errors(self) -> Mapping[str, float]:
        return self._measure_errors()

    @cached_property
    def _ranked(self) -> list[str]:
        return sorted(self._free, key=lambda name: -(self.errors[name] ** 2) / max(self._shares[name], 1e-15))

    def best(self, aim: float = 1.0) -> ScoredChoice:
        """The selection to use, which has at least `min_share` unless none has. It may still miss the limit."""
        if (whole := self._try(0)).error <= _MARGIN * aim:
            return whole
        counts = range(len(self._free) + 1)
        worthwhile = [count for count in counts if (chosen := self._chosen(count)) and self._is_enough(chosen)]
        return self._first_within(_MARGIN * aim, max(worthwhile, default=0))

    def attainable(self) -> ScoredChoice:
        """The largest selection that meets the limit, however small."""
        return self._first_within(1.0, len(self._free))

    def _is_enough(self, chosen: Collection[str]) -> bool:
        return self._share(chosen) >= self._min_share

    def _share(self, chosen: Collection[str]) -> float:
        return round(math.fsum(self._shares[name] for name in chosen), 12)

    def _first_within(self, aim: float, most: int) -> ScoredChoice:
        """Leave out as few of the ranked sites as give an error within `aim`, and at most `most`."""
        failed, passed, count, trials = -1, None, 0, 0
        while True:
            trial, trials = self._try(count), trials + 1
            if trial.error <= aim:
                passed = count
            elif count == most:
                return trial
            else:
                failed = count
            if passed is not None:
                at_stake = self._share(self._chosen(failed + 1)) - self._share(self._chosen(passed))
                if failed + 1 >= passed or at_stake <= _CLOSE_SHARE or trials >= _ENOUGH_TRIALS:
                    return self._try(passed)
            last = most if passed is None else passed - 1
            # If predictions keep falling short, the steps double, so that the search ends.
            first = min(failed + 2 ** max(trials - 2, 0), last) if passed is None else failed + 1
            ratio = trial.error / max(self._predicted(count), 1e-12)
            count = next((n for n in range(first, last) if ratio * self._predicted(n) <= 0.95 * aim), last)

    def _try(self, count: int) -> ScoredChoice:
        chosen = self._chosen(count)
        return ScoredChoice(chosen, self._share(chosen), self._attempt(chosen))

    def _chosen(self, count: int) -> frozenset[str]:
        return frozenset(self._shares).difference(self._ranked[:count] if count else ())

    def _predicted(self, count: int) -> float:
        return math.hypot(*(self.errors[name] for name in sorted(self._chosen(count))))

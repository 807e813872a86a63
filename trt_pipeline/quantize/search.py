"""Leaving the fewest multiplications in FP16 that meet the limit.

Sites are ranked by the squared error that each causes alone, for each of its multiplications. Independent errors add
in squares, so one trial of the whole graph predicts how many of the worst must go, and another confirms it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from trt_pipeline.precision.verdicts import Verdict
from trt_pipeline.quantize.costs import Costs

#: The search leaves this margin where it can, as the samples that calibration has not seen do a little worse.
_MARGIN = 0.7
#: Once a selection passes, the search stops after this many trials, or when no more than this share is at stake.
_ENOUGH_TRIALS, _CLOSE_SHARE = 4, 0.02


@dataclass(frozen=True)
class ScoredChoice:
    chosen: frozenset[str]
    #: The sites that were left out for their error. The others that are not chosen were for their cost.
    sensitive: frozenset[str]
    share: float
    verdict: Verdict

    @property
    def error(self) -> float:
        return self.verdict.error


Attempt = Callable[[frozenset[str]], Verdict]


class Search:
    def __init__(
        self, errors: Mapping[str, float], costs: Costs, forced: Collection[str], min_share: float, attempt: Attempt
    ) -> None:
        self._errors, self._costs, self._forced, self._attempt = errors, costs, forced, functools.cache(attempt)
        self._min_share = min_share
        free = [name for name in errors if name not in forced]
        self._ranked = sorted(free, key=lambda name: -(errors[name] ** 2) / max(costs.multiplications[name], 1))
        self._selections: dict[int, frozenset[str]] = {}

    def best(self, aim: float = 1.0) -> ScoredChoice:
        """The selection to use, which has at least `min_share` unless none has. It may still miss the limit."""
        counts = range(len(self._ranked) + 1)
        worthwhile = [count for count in counts if (chosen := self._chosen(count)) and self._is_enough(chosen)]
        return self._first_within(_MARGIN * aim, max(worthwhile, default=0))

    def attainable(self) -> ScoredChoice:
        """The largest selection that meets the limit, however small."""
        return self._first_within(1.0, len(self._ranked))

    def _is_enough(self, chosen: Collection[str]) -> bool:
        return self._costs.share(chosen) >= self._min_share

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
                at_stake = self._costs.share(self._chosen(failed + 1)) - self._costs.share(self._chosen(passed))
                if failed + 1 >= passed or at_stake <= _CLOSE_SHARE or trials >= _ENOUGH_TRIALS:
                    return self._try(passed)
            last = most if passed is None else passed - 1
            # If predictions keep falling short, the steps double, so that the search ends.
            first = min(failed + 2 ** max(trials - 2, 0), last) if passed is None else failed + 1
            ratio = trial.error / max(self._predicted(count), 1e-12)
            count = next((n for n in range(first, last) if ratio * self._predicted(n) <= 0.95 * aim), last)

    def _try(self, count: int) -> ScoredChoice:
        chosen = self._chosen(count)
        return ScoredChoice(chosen, frozenset(self._ranked[:count]), self._costs.share(chosen), self._attempt(chosen))

    def _chosen(self, count: int) -> frozenset[str]:
        if count not in self._selections:
            gone = set(self._ranked[:count])
            rest = {name: error for name, error in self._errors.items() if name not in gone}
            self._selections[count] = frozenset(self._costs.without_losses(rest, self._forced, self._min_share))
        return self._selections[count]

    def _predicted(self, count: int) -> float:
        return math.hypot(*(self._errors[name] for name in sorted(self._chosen(count))))

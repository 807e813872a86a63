"""Deciding whether one series of timings is slower than another.

Samples taken back to back share the GPU's clocks and temperature, so a round is one observation. Rounds drift too,
so the error of their level is widened by their correlation. Everything is in logarithms, where a slowdown is a shift.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from trt_pipeline.nightly.findings import Verdict

MIN_ROUNDS = 3
#: Two runs of one engine differ by about this much, however steady each is.
TIE = 0.01
#: The share of rounds left out at each end, so that a burst of other work on the GPU does not move the level.
_TRIM = 0.2
#: A few rounds say little about their own correlation, and usually too little, so at least this much is assumed.
_LEAST_CORRELATION, _MOST_CORRELATION = 0.5, 0.9
#: A pass rules out a slowdown of this many times the limit: 5% for a limit of 3%.
_RULED_OUT = 5 / 3

Rounds = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Shift:
    """The logarithm of the candidate's time over the baseline's, with its standard error."""

    value: float
    error: float
    freedom: float
    baseline_ms: float

    @property
    def candidate_ms(self) -> float:
        return self.baseline_ms * math.exp(self.value)

    def margin(self, risk: float) -> float:
        """How far noise carries `value` in one direction, with a chance of `risk`."""
        return float(stdtrit(self.freedom, 1 - risk)) * self.error

    def verdict(self, limit: float, risk: float) -> Verdict:
        """Fail if over the limit and beyond noise. Pass if within it and, with 95% confidence, not far over."""
        if self.value > limit:
            return "fail" if self.value > self.margin(risk) else "inconclusive"
        return "pass" if self.value + self.margin(0.05) < _RULED_OUT * limit else "inconclusive"


def usable(rounds: Rounds) -> bool:
    return len(rounds) >= MIN_ROUNDS and all(
        len(times) and min(times) > 0 and sum(times) < math.inf for times in rounds
    )


def measure_shift(
    baseline: Rounds, candidate: Rounds, summarise: Callable[[Sequence[float]], float] = statistics.median
) -> Shift:
    """Yuen's comparison of trimmed means, over a summary of each round. Both sides must be `usable`."""
    before, after = (_level([summarise(times) for times in rounds]) for rounds in (baseline, candidate))
    variance = before.variance + after.variance
    freedom = 1 / sum((side.variance / variance) ** 2 / side.freedom for side in (before, after)) if variance else 1
    return Shift(after.value - before.value, math.sqrt(variance), freedom, math.exp(before.value))


@dataclass(frozen=True)
class _Level:
    value: float
    variance: float
    freedom: float


def _level(times: Sequence[float]) -> _Level:
    rounds = np.log(times)
    cut = int(len(rounds) * _TRIM)
    kept = np.sort(rounds)[cut : len(rounds) - cut]
    deviations = rounds.clip(kept[0], kept[-1])
    deviations -= deviations.mean()
    spread = float(deviations @ deviations)
    seen = float(deviations[1:] @ deviations[:-1]) / spread if spread else 0.0
    correlation = min(max(seen, _LEAST_CORRELATION), _MOST_CORRELATION)
    inflation = (1 + correlation) / (1 - correlation)
    return _Level(float(kept.mean()), inflation * spread / (len(kept) * (len(kept) - 1)), len(kept) - 1)

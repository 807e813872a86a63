"""From rounds of samples to percentiles and throughput with confidence intervals.

Samples taken back to back share a clock speed and a temperature, so an interval over samples would be far too
narrow. Whole rounds are resampled instead, and count for less where neighbouring rounds resemble each other.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from trt_pipeline.records.bench import Estimate, Timing
from trt_pipeline.shapes import Array

_RESAMPLES = 200
#: CUDA events resolve about half a microsecond, so anything shorter may be reported as zero.
RESOLUTION_MS = 0.0005


def summarise(rounds: Sequence[Sequence[float]], batch: int, stable_within: float) -> Timing:
    """`rounds` are three or more of equal length, in milliseconds. The same rounds always give the same figures."""
    kept = [[_significant(max(sample, RESOLUTION_MS)) for sample in samples] for samples in rounds]
    samples, count = np.array(kept), len(kept)
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    values = _figures(samples.reshape(1, -1), batch)[:, 0]
    resampled = _figures(samples[draws].reshape(_RESAMPLES, -1), batch)
    # With so few rounds the bootstrap's own percentiles are too close together, and Student's t makes up for it.
    freedom = _independent(np.median(samples, axis=1)) - 1
    margins = stdtrit(max(freedom, 2), 0.975) * resampled.std(axis=1) * np.sqrt(count / freedom)
    p50, p90, p99, throughput = (
        Estimate(value=_significant(value), low=_significant(max(value - margin, 0)), high=_significant(value + margin))
        for value, margin in zip(values, margins, strict=True)
    )
    stable = bool(margins[0] <= max(stable_within * values[0], RESOLUTION_MS))
    return Timing(rounds=kept, p50=p50, p90=p90, p99=p99, throughput=throughput, stable=stable)


def _figures(samples: Array, batch: int) -> Array:
    """p50, p90, p99 and throughput of each row."""
    return np.vstack([np.percentile(samples, (50, 90, 99), axis=1), 1000 * batch / samples.mean(axis=1)])


def _independent(levels: Array) -> float:
    """How many independent rounds these are worth, if each hands a fixed share of its level on to the next."""
    count, centred = len(levels), levels - levels.mean()
    if not centred.any():
        return count
    share = float(centred[1:] @ centred[:-1] / (centred @ centred))
    share = min(max(share + (1 + 3 * share) / count, 0), 1)  # a short series understates it by about this much
    return max(count * (1 - share) / (1 + share), 2)


def _significant(value: float) -> float:
    """Five digits are finer than any GPU repeats, and keep the manifest small."""
    return float(f"{value:.5g}")

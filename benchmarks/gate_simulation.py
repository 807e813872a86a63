"""How often the timing gates cry wolf, and how often they catch a 5% slowdown, on simulated GPUs.

    python -m benchmarks.gate_simulation [COMPARISONS] [SEED]

Each comparison puts two simulated nights through the gates that `compare` uses, at their default thresholds. A night
has three batch sizes in three modes, so any one of twelve timings can raise a false alarm. The slowdown is given to
a single batch size, and the gates get no telemetry. The noise is a model, not a measurement of any GPU.
"""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.special import stdtrit

from trt_pipeline.nightly.options import Thresholds
from trt_pipeline.nightly.timing_gates import compare_benches
from trt_pipeline.recipe.bench import BenchOptions
from trt_pipeline.records.bench import BenchCase, BenchRecord, Timing
from trt_pipeline.records.engine import Gpu

SAMPLES = 40
BATCHES = (1, 4, 8)
MODES = ("compute", "end_to_end", "overlapped")
SLOWDOWN = 1.05
_BENCH = BenchOptions()
_GPU = Gpu(name="simulated", architecture="sm_00", cuda_driver="0.0")


@dataclass(frozen=True)
class Noise:
    """Each figure is a share of the true time."""

    #: Standard deviation of a shift of the whole night, which nothing within the night reveals.
    night: float = 0.003
    #: Standard deviation of single samples, correlated 0.8 with the one before.
    jitter: float = 0.01
    #: Standard deviation of whole rounds, correlated 0.7 with the one before.
    wander: float = 0.002
    #: The GPU warms up, and slows by up to this much over the longest run.
    drift: float = 0.0
    #: The chance that a sample takes 1.5 to 5 times as long.
    spikes: float = 0.0
    #: The chance that a whole round takes 1.1 to 1.5 times as long.
    bursts: float = 0.0


SCENARIOS = {
    "quiet": Noise(),
    "drift": Noise(drift=0.03),
    "spikes": Noise(spikes=0.02, bursts=0.05),
    "correlated": Noise(jitter=0.03, wander=0.008),
    "all three": Noise(jitter=0.03, wander=0.008, drift=0.03, spikes=0.02, bursts=0.05),
}
#: Noise as large as the slowdown. These show where the gates stop being able to tell.
BEYOND = {
    "all three, doubled": Noise(jitter=0.06, wander=0.016, drift=0.06, spikes=0.04, bursts=0.1),
    "all three, quadrupled": Noise(jitter=0.12, wander=0.032, drift=0.12, spikes=0.08, bursts=0.2),
    "nights 1% apart": Noise(night=0.01),
}


def correlated(rng: np.random.Generator, deviation: float, correlation: float, shape: tuple[int, ...]) -> np.ndarray:
    """A stationary first-order autoregression along the last axis."""
    shocks = rng.normal(0, deviation, shape)
    shocks[..., 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks)


def simulate_case(rng: np.random.Generator, noise: Noise) -> np.ndarray:
    """Times by mode, round and sample. The modes take turns in each round, so they share its level."""
    count = _BENCH.max_rounds
    level = correlated(rng, noise.wander, 0.7, (count,)) + np.linspace(0, rng.uniform(0, noise.drift), count)
    times = np.exp(level[:, None] + correlated(rng, noise.jitter, 0.8, (len(MODES), count, SAMPLES)))
    times *= np.where(rng.random(times.shape) < noise.spikes, rng.uniform(1.5, 5, times.shape), 1)
    rounds = (len(MODES), count, 1)
    return times * np.where(rng.random(rounds) < noise.bursts, rng.uniform(1.1, 1.5, rounds), 1)


def until_settled(times: np.ndarray) -> np.ndarray:
    """Like bench, stop as soon as the median looks settled, which favours stretches that are quiet by luck."""
    medians = np.median(times, axis=1)
    for taken in range(_BENCH.min_rounds, len(times)):
        if stdtrit(taken - 1, 0.975) * medians[:taken].std(ddof=1) / np.sqrt(taken) <= _BENCH.stable_within:
            return times[:taken]
    return times


def simulate_night(rng: np.random.Generator, noise: Noise) -> dict[tuple[int, str], np.ndarray]:
    shift = np.exp(rng.normal(0, noise.night))
    return {
        (batch, mode): shift * until_settled(times)
        for batch in BATCHES
        for mode, times in zip(MODES, simulate_case(rng, noise), strict=True)
    }


def as_record(night: dict[tuple[int, str], np.ndarray], slowdown: float = 1.0) -> BenchRecord:
    """The gates read only the raw samples, so the summaries are left out."""

    def case(batch: int) -> BenchCase:
        factor = slowdown if batch == BATCHES[1] else 1.0
        timings = {mode: Timing.model_construct(rounds=(factor * night[batch, mode]).tolist()) for mode in MODES}
        shapes = {"x": (batch,)}
        return BenchCase(name=f"batch{batch}", profile=0, batch=batch, shapes=shapes, timings=timings, cuda_graph=True)

    return BenchRecord(gpu=_GPU, cases=[case(batch) for batch in BATCHES], streams=2)


def simulate(noise: Noise, comparisons: int, seed: int) -> tuple[Counter[str], Counter[str]]:
    """The verdicts when nothing changed, and when one batch size became 5% slower."""
    rng = np.random.default_rng(seed)
    unchanged, slowed = Counter[str](), Counter[str]()
    for _ in range(comparisons):
        baseline, night = as_record(simulate_night(rng, noise)), simulate_night(rng, noise)
        for tally, slowdown in ((unchanged, 1.0), (slowed, SLOWDOWN)):
            findings = compare_benches(baseline, as_record(night, slowdown), Thresholds())
            verdicts = {finding.verdict for finding in findings}
            tally[next(verdict for verdict in ("fail", "inconclusive", "pass") if verdict in verdicts)] += 1
    return unchanged, slowed


def main(comparisons: int = 600, seed: int = 1) -> int:
    print("| Noise | False alarms | Inconclusive when unchanged | 5% slowdown caught | 5% slowdown passed |")
    print("|---|---|---|---|---|")
    met = True
    for name, noise in (SCENARIOS | BEYOND).items():
        unchanged, slowed = simulate(noise, comparisons, seed)
        counts = unchanged["fail"], unchanged["inconclusive"], slowed["fail"], slowed["pass"]
        shares = [count / comparisons for count in counts]
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
        met &= name in BEYOND or (shares[0] < 0.01 and shares[2] > 0.95)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

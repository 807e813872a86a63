"""How often `bench`'s 95% intervals hold the true figure, on simulated times and with its own stopping rule.

python -m benchmarks.bench_intervals
"""

from __future__ import annotations

import math

import numpy as np

from trt_pipeline.bench.modes import Sampler
from trt_pipeline.bench.rounds import measure
from trt_pipeline.recipe.bench import BenchOptions

RUNS, JITTER = 200, 0.01
#: The spread of the level from round to round, and how much of it each round hands on to the next.
GPUS = {"quiet": (0.002, 0.0), "noisy": (0.02, 0.0), "noisy, and drifting over several rounds": (0.02, 0.7)}
P99_SIGMAS = 2.3263


def simulated(seed: int, spread: float, memory: float) -> Sampler:
    """Log-normal times with a median of 1 ms."""
    random = np.random.default_rng(seed)
    level = random.normal(0, spread)

    def sample(count: int) -> list[float]:
        nonlocal level
        level = memory * level + random.normal(0, spread * math.sqrt(1 - memory**2))
        return list(np.exp(level + random.normal(0, JITTER, count)))

    return sample


def main() -> None:
    options = BenchOptions(warm_up_seconds=0)
    print("| Simulated GPU | Rounds | p50 | p99 | Throughput |\n|---|---|---|---|---|")
    for name, (spread, memory) in GPUS.items():
        sigma = math.hypot(spread, JITTER)
        truths = {"p50": 1, "p99": math.exp(P99_SIGMAS * sigma), "throughput": 1000 / math.exp(sigma**2 / 2)}
        samplers = (simulated(seed, spread, memory) for seed in range(RUNS))
        timings = [measure({"compute": sample}, 1, options, lambda: None)["compute"] for sample in samplers]
        held = [
            np.mean([getattr(timing, figure).low <= truth <= getattr(timing, figure).high for timing in timings])
            for figure, truth in truths.items()
        ]
        rounds = np.mean([len(timing.rounds) for timing in timings])
        print(f"| {name} | {rounds:.0f} | {' | '.join(f'{share:.0%}' for share in held)} |")


if __name__ == "__main__":
    main()

"""How often `tune` finds the best candidate, and how often it names a winner among equals, on simulated GPUs.

    python -m benchmarks.tune_simulation [SEARCHES] [SEED]

The search is the real one, and the noise is that of `gate_simulation`: a model, not a measurement of any GPU. There are
twelve changes. In the first column three of them each save 5%, one costs 10%, one saves 30% and is wrong, and one saves
4% but undoes another's gain. In the second column none changes anything.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from benchmarks.gate_simulation import SCENARIOS, Noise, simulate_case
from trt_pipeline.nightly.shift import measure_shift
from trt_pipeline.records.tuning import Candidate
from trt_pipeline.tuning.search import Race, find_winner
from trt_pipeline.tuning.variants import Change, Variant, name_of

_GRAPHS = {"precision": ("int8", "fp8"), "nms": ("unroll", "plugin"), "profiles": ("batch",)}
_GRAPHS |= {"optimize": ("skip-a", "skip-b"), "fusion": ("native", "fused"), "pool": ("pool",)}
CHANGES = [Change(name, dimension, {dimension: name}) for dimension, names in _GRAPHS.items() for name in names]
CHANGES += [Change(f"level-{level}", "level", {"build.optimization_level": level}) for level in (4, 5)]
EFFECTS = {"unroll": 0.95, "batch": 0.95, "level-5": 0.95, "fp8": 1.1, "int8": 0.7, "fused": 0.96}
WRONG, CLASH, BEST = "int8", {"fused", "unroll", "batch"}, 0.95**3


@dataclass
class SimulatedLab:
    rng: np.random.Generator
    noise: Noise
    effects: Mapping[str, float] = field(default_factory=dict)

    def true_time(self, variant: Variant) -> float:
        names = {change.name for change in variant}
        clashes = bool(self.effects) and "fused" in names and len(names & CLASH) > 1
        return math.prod(self.effects.get(name, 1) for name in names) * (1.1 if clashes else 1)

    def prepare(self, variant: Variant) -> Candidate:
        is_wrong = bool(self.effects) and any(change.name == WRONG for change in variant)
        return Candidate(name=name_of(variant), settings={}, status="failed" if is_wrong else "passed")

    def race(self, variant: Variant, *, final: bool) -> Race:
        base, other = simulate_case(self.rng, self.noise)[:2]
        offset = math.exp(self.rng.normal(0, self.noise.night))  # such as where the engine's memory happens to lie
        return Race(measure_shift(base.tolist(), (other * offset * self.true_time(variant)).tolist()))


def simulate(noise: Noise, searches: int, seed: int) -> tuple[float, float, float]:
    """The shares of searches that found the best, named a winner among equals, and chose the wrong candidate."""
    rng = np.random.default_rng(seed)
    lab = SimulatedLab(rng, noise, EFFECTS)
    winners = [find_winner(lab, CHANGES) for _ in range(searches)]
    false = [bool(find_winner(SimulatedLab(rng, noise), CHANGES)) for _ in range(searches)]
    best = [math.isclose(lab.true_time(winner), BEST) for winner in winners]
    wrong = [lab.prepare(winner).status != "passed" for winner in winners]
    return float(np.mean(best)), float(np.mean(false)), float(np.mean(wrong))


def main(searches: int = 300, seed: int = 1) -> int:
    print("| Noise | Found the best | A winner among equals | Chose the wrong one |\n|---|---|---|---|")
    met = True
    for name, noise in SCENARIOS.items():
        best, false, wrong = simulate(noise, searches, seed)
        print(f"| {name} | {best:.1%} | {false:.1%} | {wrong:.1%} |", flush=True)
        met &= best >= 0.95 and false < 0.05 and not wrong
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

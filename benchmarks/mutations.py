"""Tests `check` by breaking models: plants faults in final graphs, and counts what it catches.

    python -m benchmarks.mutations [KIND=RECIPE]... [--seeds N]

It always runs a small model of each kind. KIND is classifier, embedding, tensor, raw-head (YOLOv5's), detector,
class-map (of integers), tokens (with an attention_mask), segmenter, picture, entities, score or transcript.
An INT8 or FP8 graph gets the faults that ruin one part.
It exits 1 if a fault that changes an answer is missed, or a clean graph fails.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from tests.mutations import faults
from tests.mutations.models import SMALL_MODELS, small_target
from tests.mutations.trial import Target

#: The others are the same whatever the seed.
SEEDED = (
    faults.swap_classes,
    faults.shift_boxes,
    faults.drop_a_bias,
    faults.ruin_a_column,
    faults.swap_keypoints,
    faults.turn_boxes,
    faults.ruin_a_corner,
)


def survey(name: str, target: Target, seeds: int) -> bool:
    clean = target.passes(target.model, target.run)
    outcomes = [
        (f"{fault.__name__} {seed}", outcome)
        for fault in target.faults
        for seed in range(seeds if fault in SEEDED else 1)
        if (outcome := target.plant(fault, seed))
    ]
    missed = [label for label, outcome in outcomes if outcome.changed and not outcome.caught]
    cells = [
        len(outcomes),
        sum(outcome.changed for _, outcome in outcomes),
        sum(outcome.changed and outcome.caught for _, outcome in outcomes),
        sum(outcome.caught and not outcome.changed for _, outcome in outcomes),
    ]
    print(f"| {name} | {'passes' if clean else 'FAILS'} | {' | '.join(map(str, cells))} |", *missed, flush=True)
    return clean and not missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", metavar="KIND=RECIPE")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | Clean | Faults | Change an answer | Of those, caught | Others caught |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            survey(f"small {name}", small_target(name, Path(scratch, name)), arguments.seeds) for name in SMALL_MODELS
        ]
        for kind, _, path in (entry.partition("=") for entry in arguments.recipes):
            target = Target(Path(path), kind.replace("-", " "), Path(scratch, "bundles", Path(path).stem))
            results.append(survey(Path(path).stem, target, arguments.seeds))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

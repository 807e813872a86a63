"""Dividing the samples between calibrating a quantised graph and checking it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trt_pipeline.samples.cases import Case, batch_size, corner_cases
from trt_pipeline.shapes import Profile, shapes_at

#: Samples are held out only if this many are then left to calibrate on, and this many to check on.
_FEWEST_CALIBRATING, _FEWEST_HELD_OUT = 32, 8
_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True)
class Split:
    calibration: list[Case]
    #: The cases that `check` compares. They include every corner of every profile.
    checked: list[Case]
    samples: int
    held_out: int


def split_samples(profiles: Sequence[Profile], cases: Sequence[Case], count: int) -> Split:
    """`cases` are the corners and then the other batches of `count` samples."""

    def used(some: Sequence[Case]) -> set[int]:
        return {(case.start + slot) % count for case in some for slot in range(case.slots)}

    checked = corner_cases(profiles)
    rest = cases[len(checked) :]
    wanted = min(_HELD_OUT_SHARE * count, count - _FEWEST_CALIBRATING) - len(used(checked))
    if rest and (more := int(wanted // rest[0].slots)) > 0:
        checked += [rest[(2 * turn + 1) * len(rest) // (2 * more)] for turn in range(more)]

    # Calibration runs the smallest batch of the optimal size, which takes the least memory.
    smallest, optimal = shapes_at(profiles[0], "min"), shapes_at(profiles[0], "opt")
    shapes = {n: (max(smallest[n][0], 1), *shape[1:]) if len(shape) > 1 else shape for n, shape in optimal.items()}
    batches = [Case(f"calibration-{start}", 0, shapes, start) for start in range(0, count, max(batch_size(shapes), 1))]
    held_out = used(checked)
    unseen = [case for case in batches if held_out.isdisjoint(used([case]))]
    if len(held_out) >= _FEWEST_HELD_OUT and len(used(unseen)) >= _FEWEST_CALIBRATING:
        return Split(unseen, checked, len(used(unseen)), len(held_out))
    return Split(batches, list(cases), count, 0)

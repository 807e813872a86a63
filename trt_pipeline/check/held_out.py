"""Dividing the samples between calibrating a quantised graph and checking it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trt_pipeline.inputs.cases import Case
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.source import spread
from trt_pipeline.shapes import Profile, batch_size, shapes_at, with_batch_size

#: Samples are held out only if this many are then left to calibrate on, and this many to check on.
_FEWEST_CALIBRATING, _FEWEST_HELD_OUT = 32, 8
_HELD_OUT_SHARE = 0.25
#: How many samples calibrate at each size but the optimal one.
_CORNER_SAMPLES = 16
#: Calibration holds every layer's input at once, so it takes a whole batch only up to this many input elements.
_MOST_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Split:
    #: The cases that must meet the limits by themselves. They include every corner of every profile.
    checked: list[Case]
    #: The numbers of their samples, which calibration does not see. Empty if there are too few to spare any.
    held_out: frozenset[int]


def split_samples(corners: Sequence[Case], cases: Sequence[Case], count: int) -> Split:
    """`cases` are the corners and then the other batches of `count` samples."""
    checked = list(corners)
    rest = cases[len(checked) :]
    wanted = min(_HELD_OUT_SHARE * count, count - _FEWEST_CALIBRATING) - len(_used(checked, count))
    if rest and (more := int(wanted // rest[0].slots)) > 0:
        checked += [rest[(2 * part + 1) * len(rest) // (2 * more)] for part in range(more)]
    held_out = _used(checked, count)
    if _FEWEST_HELD_OUT <= len(held_out) <= count - _FEWEST_CALIBRATING:
        return Split(checked, held_out)
    return Split(list(cases), frozenset())


def calibration_cases(
    corners: Sequence[Case], profiles: Sequence[Profile], samples: SampleSet, *, thorough: bool
) -> list[list[Case]]:
    """For each size of sample that a corner has, the batches to calibrate on. The optimal size is first.

    It takes all the samples and the others a spread, in the smallest batches. If `thorough`, every size takes all,
    and so do larger batches, whose ranges differ if the model sums along its first axis.
    """
    sizes = [_smallest_batch(corner, profiles[corner.profile]) for corner in corners]
    sizes += [corner for corner in corners if thorough and corner.elements <= _MOST_ELEMENTS]
    groups: list[list[Case]] = []
    for size in sizes:
        if all(size.shapes != group[0].shapes for group in groups):
            step = size.sample_count(samples)
            cases = [replace(size, start=start) for start in range(0, len(samples), step)]
            count = len(cases) if thorough or not groups else -(-_CORNER_SAMPLES // step)
            groups.append([cases[index] for index in spread(len(cases), count)])
    return groups


def _smallest_batch(corner: Case, profile: Profile) -> Case:
    size = max(batch_size(shapes_at(profile, "min"), corner.batch_axes), 1)
    return replace(corner, shapes=with_batch_size(corner.shapes, corner.batch_axes, size))


def _used(cases: Sequence[Case], count: int) -> frozenset[int]:
    return frozenset((case.start + slot) % count for case in cases for slot in range(case.slots))

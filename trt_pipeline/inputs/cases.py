"""Which batches to try: every corner of every profile, and every sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import overload

from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.shapes import Array, BatchAxes, Point, Profile, Shape, Tensors, batch_size, shapes_at, with_batch_size


@dataclass(frozen=True)
class Case:
    name: str
    profile: int
    shapes: dict[str, Shape]
    #: The number of the sample in the first slot.
    start: int
    batch_axes: BatchAxes

    @property
    def slots(self) -> int:
        return max(batch_size(self.shapes, self.batch_axes), 1)

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def sample_shapes(self) -> tuple[Shape, ...]:
        """The same for cases that differ only in their batch size."""
        return tuple(with_batch_size(self.shapes, self.batch_axes, 1).values())

    def is_batch(self, samples: SampleSet) -> bool:
        """Whether each slot holds another sample. An npz may instead give whole batches as its samples."""
        return self.sample_count(samples) == self.slots

    def sample_count(self, samples: SampleSet) -> int:
        """How many samples it holds whole."""
        return min([self.slots, *samples.capacities(self.shapes)])

    def numbers(self, samples: SampleSet) -> list[int]:
        """Those of the samples that it holds whole, among all that were given."""
        return samples.numbers(self.start, self.sample_count(samples))

    def feeds(self, samples: SampleSet) -> dict[str, Array]:
        return samples.batch(self.shapes, self.start)


def corner_cases(profiles: Sequence[Profile], batch_axes: BatchAxes) -> list[Case]:
    """Each profile's distinct optimal, smallest and largest shapes, each going on with the next samples."""
    cases: list[Case] = []
    points: tuple[Point, ...] = ("opt", "min", "max")
    for number, profile in enumerate(profiles):
        for point in points:
            shapes = shapes_at(profile, point)
            if not any(case.profile == number and case.shapes == shapes for case in cases):
                start = sum(case.slots for case in cases)
                cases.append(Case(f"profile{number}-{point}", number, shapes, start, batch_axes))
    return cases


def all_cases(corners: Sequence[Case], samples: SampleSet) -> list[Case]:
    """The corners, and then the samples that they leave, at the first profile's optimal shape."""
    # Corners that are no batches hold fewer samples than their slots, and not the first ones.
    first = sum(case.slots for case in corners) if all(case.is_batch(samples) for case in corners) else 1
    starts = range(first, len(samples), corners[0].sample_count(samples))
    return [*corners, *(replace(corners[0], name=f"samples-{start}", start=start) for start in starts)]


@dataclass(frozen=True)
class Batches(Sequence[Tensors]):
    """The cases' feeds, made on demand so that memory does not grow with their number."""

    cases: Sequence[Case]
    samples: SampleSet

    def __len__(self) -> int:
        return len(self.cases)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...
    @overload
    def __getitem__(self, index: slice) -> Batches: ...
    def __getitem__(self, index: int | slice) -> Tensors | Batches:
        if isinstance(index, slice):
            return Batches(self.cases[index], self.samples)
        return self.cases[index].feeds(self.samples)

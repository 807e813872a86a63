"""Which batches to try: every corner of every profile, and every sample."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import overload

from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.shapes import Array, Point, Profile, Shape, Tensors, shapes_at


@dataclass(frozen=True)
class Case:
    name: str
    profile: int
    shapes: dict[str, Shape]
    #: The number of the sample in the first slot.
    start: int

    @property
    def slots(self) -> int:
        return max(batch_size(self.shapes), 1)

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def sample_shapes(self) -> tuple[Shape, ...]:
        """The same for cases that differ only in their batch size."""
        batch = (batch_size(self.shapes),)
        return tuple(shape[1:] if len(shape) > 1 and shape[:1] == batch else shape for shape in self.shapes.values())

    def is_batch(self, samples: SampleSet) -> bool:
        """Whether the first axis counts samples, and not the steps of one."""
        return samples_per_batch(self.shapes, samples) == self.slots

    def numbers(self, samples: SampleSet) -> list[int]:
        """Those of the samples that it holds whole, among all that were given."""
        return samples.numbers(self.start, samples_per_batch(self.shapes, samples))

    def feeds(self, samples: SampleSet) -> dict[str, Array]:
        return samples.batch(self.shapes, self.start)


def batch_size(shapes: Mapping[str, Shape]) -> int:
    """The first axis of the input with the most axes."""
    longest: Shape = max(shapes.values(), key=len, default=())
    return longest[0] if longest else 1


def samples_per_batch(shapes: Mapping[str, Shape], samples: SampleSet) -> int:
    return min([max(batch_size(shapes), 1), *samples.capacities(shapes)])


def sample_count(feeds: Tensors) -> int:
    return max(batch_size({name: values.shape for name, values in feeds.items()}), 1)


def corner_cases(profiles: Sequence[Profile]) -> list[Case]:
    """Each profile's distinct optimal, smallest and largest shapes, each going on with the next samples."""
    cases: list[Case] = []
    points: tuple[Point, ...] = ("opt", "min", "max")
    for number, profile in enumerate(profiles):
        for point in points:
            shapes = shapes_at(profile, point)
            if not any(case.profile == number and case.shapes == shapes for case in cases):
                cases.append(Case(f"profile{number}-{point}", number, shapes, sum(case.slots for case in cases)))
    return cases


def sweep_cases(profiles: Sequence[Profile], samples: SampleSet, start: int = 0) -> list[Case]:
    """The samples from number `start` on, at the first profile's optimal shape."""
    shapes = shapes_at(profiles[0], "opt")
    step = samples_per_batch(shapes, samples)
    return [Case(f"samples-{first}", 0, shapes, first) for first in range(start, len(samples), step)]


def all_cases(profiles: Sequence[Profile], samples: SampleSet) -> list[Case]:
    corners = corner_cases(profiles)
    # Where the first axis is no batch, the corners hold fewer samples than their slots, and not the first ones.
    are_batches = all(case.is_batch(samples) for case in corners)
    return corners + sweep_cases(profiles, samples, start=sum(case.slots for case in corners) if are_batches else 1)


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
